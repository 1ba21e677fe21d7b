import pickle
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis.connection import URL_QUERY_ARGUMENT_PARSERS
from redis.connection import parse_url as parse_as_redis_py

from jobqueue.engine.connection import tls
from jobqueue.engine.connection.url import Login, parse_url
from jobqueue.model.errors import ConfigError


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("redis://localhost", "redis://localhost:6379/0"),
        ("  REDIS://cache_1:6380/3/\n", "redis://cache_1:6380/3"),
        ("redis://h?db=2", "redis://h:6379/2"),
        ("rediss://[::1]:7/1", "rediss://[::1]:7/1"),
        ("unix:///run/a@b.sock?db=4", "unix:///run/a@b.sock?db=4"),
        ("unix://me:pw@/run/r.sock", "unix://me:***@/run/r.sock"),
        ("redis+sentinel://a, b:5/jobs", "redis+sentinel://a:26379,b:5/jobs/0"),
        ("rediss+sentinel://:pw@a:1/jobs/2", "rediss+sentinel://:***@a:1/jobs/2"),
        ("redis+cluster://a:7000,b:7001/0", "redis+cluster://a:7000,b:7001"),
        ("valkey://h", "redis://h:6379/0"),
        ("Valkeys+cluster://h", "rediss+cluster://h:6379"),
        ("redis://:p?w@h/1?socket_timeout=5&max_connections=50", "redis://:***@h:6379/1"),
        ("redis://h?decode_responses=False&protocol=3&db=2", "redis://h:6379/2"),
    ],
)
def test_a_url_is_read_as_it_was_meant(typed, meant):
    url = parse_url(typed)
    assert str(url) == meant
    assert pickle.loads(pickle.dumps(url)) == url


@pytest.mark.parametrize("password", ["p@ss", "p/ss", "a@b/c:d", "a?b#c", "100%", "%ff", "a+b,c"])
def test_a_password_works_without_being_encoded(password):
    url = parse_url(f"redis://me:{password}@host:1/2")
    assert url.login == Login("me", password)
    assert str(url) == "redis://me:***@host:1/2"


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text(min_size=1))
def test_any_encoded_password_arrives_intact_and_is_never_shown(password):
    encoded = quote(password, safe="")
    url = parse_url(f"redis+sentinel://:{encoded}@h/s?sentinel_password={encoded}")
    assert url.login.password == url.sentinel_login.password == password
    assert repr(url) == "Url('redis+sentinel://:***@h:26379/s/0')"
    assert repr(url.login) == "Login(username='')"


@pytest.mark.parametrize(
    "typed",
    [
        *("redis://", "redis:///1", "redis://:6380", "redis://h:/2", "redis://?db=3"),
        *(
            "redis://app@h",
            "redis://:pw@",
            "rediss://a%40b:c%2Fd@[::1]:7/4",
            "redis://h?password=x",
        ),
    ],
)
def test_a_url_means_what_it_means_to_redis_py(typed):
    defaults = {"host": "localhost", "port": 6379, "db": 0, "username": "", "password": ""}
    theirs, ours = defaults | parse_as_redis_py(typed), parse_url(typed)
    assert ours.addresses == ((theirs["host"], theirs["port"]),)
    assert (ours.db, ours.login) == (theirs["db"], Login(theirs["username"], theirs["password"]))


def test_a_lone_word_before_the_host_is_not_shown_as_it_may_be_a_password():
    assert str(parse_url("redis://hunter2@h")) == "redis://***@h:6379/0"


def test_an_at_sign_in_an_option_is_not_taken_for_the_end_of_the_login():
    url = parse_url("redis+sentinel://u:p@h/s?sentinel_username=w&sentinel_password=a@b+c")
    assert (url.login, url.sentinel_login) == (Login("u", "p"), Login("w", "a@b+c"))


@pytest.mark.parametrize(
    ("typed", "certificate", "name"),
    [
        ("rediss+cluster://h", "required", True),
        ("rediss://h?ssl_cert_reqs=CERT_NONE", "none", False),
        ("rediss://h?ssl_check_hostname=Off", "required", False),
    ],
)
def test_tls_is_verified_unless_the_url_says_otherwise(typed, certificate, name):
    options = tls.options_of(parse_url(typed).tls)
    assert (options["ssl_cert_reqs"], options["ssl_check_hostname"]) == (certificate, name)


def test_every_option_that_redis_py_reads_from_a_url_is_taken():
    """But for extra checks of a certificate, which must not be dropped in silence."""
    names = [name for name in URL_QUERY_ARGUMENT_PARSERS if "ocsp" not in name]
    assert "socket_timeout" in names
    for name in names:
        parse_url(f"rediss://h?{name}=1")


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("", "must start with a scheme"),
        (":hunter2@localhost:6379", "must start with a scheme"),
        ("http://:hunter2@h", "unknown scheme 'http'"),
        ("redis+cluster://:hunter2@", "missing or invalid host"),
        ("redis://:hunter2", "invalid port"),
        ("redis://:hunter2@a..b", "invalid host 'a..b'"),
        ("redis://me:hunter2", "invalid port"),
        ("redis://:hunter2@h:63x9", "invalid port '63x9'"),
        ("redis://h:70000", "invalid port '70000'"),
        ("redis://:hunter2@h/abc", "database 'abc'"),
        ("redis://h/-1", "database '-1'"),
        ("redis://h/1?db=2", "two databases"),
        ("redis://h?db=1&db=2", "'db' twice"),
        ("redis://a,b", "redis+sentinel://"),
        ("redis://h\n/0", "line break"),
        ("redis://h?replicas=all", "replicas='all'"),
        ("rediss://h?ssl_check_hostname=maybe", "true or false"),
        ("redis://h?ssl=true", "Use rediss"),
        ("redis://h?pasword=hunter2", "'pasword'"),
        ("redis://h?pasword=hunter2@x", "%40"),
        ("redis://h?password=a&hunter2", "%26"),
        ("redis://h?password=a&hunter2=b", "takes only"),
        ("redis://:hunter2@h?password=hunter2", "login twice"),
        ("redis://h?ssl_ca_certs=/ca.pem", "Use rediss"),
        ("rediss://h?ssl_cert_reqs=maybe", "'maybe'"),
        ("rediss://h?ssl_keyfile=/k", "ssl_certfile"),
        ("unix://redis.sock", "absolute path"),
        ("redis+sentinel://h:26379", "service's name"),
        ("redis+cluster://h/1", "only 0"),
    ],
)
def test_a_mistake_is_named_without_the_password(typed, said):
    with pytest.raises(ConfigError) as raised:
        parse_url(typed)
    assert said in str(raised.value)
    assert "hunter2" not in str(raised.value)
