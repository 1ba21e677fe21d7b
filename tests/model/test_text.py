import pytest

from jobqueue.model.text import mask_urls, printable


def test_whatever_steers_a_terminal_becomes_visible():
    assert printable("\x1b[2J\x00\r\n\x9b\u202e\ud800") == r"\x1b[2J\x00\r\n\x9b\u202e\ud800"


def test_ordinary_text_is_left_alone():
    text = "Grüße 你好 👩\u200d💻 C:\\temp"
    assert printable(text) == text


def test_multiline_text_keeps_only_newlines_and_tabs():
    assert printable("a\n\tb\rc", multiline=True) == "a\n\tb\\rc"


@pytest.mark.parametrize(
    "template",
    [
        "redis://:{}@host:6379/0",
        "cannot reach smtp://me@example.com:{}@host today",
        "redis+sentinel://user:{0}@a:1,b:2/main/0,https://user:{0}@other/",
        "unix:///run/redis.sock?db=1&password={}&x=1",
        "rediss://host:6379/0?ssl_PASSWORD={}",
    ],
)
@pytest.mark.parametrize("password", ["hunter2", "p@ss/w:rd#1", "a/b"])
def test_passwords_in_urls_are_masked(template, password):
    assert mask_urls(template.format(password)) == template.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "redis://user@host:6379/0",
        "https://example.com:8443/@an?to=an@example.com",
        "http://[::1]:80/a@b",
        "redis://host:6379 refused an@example.com",
        '{"url":"redis://host:6379","to":"an@example.com"}',
    ],
)
def test_urls_without_a_password_are_left_alone(text):
    assert mask_urls(text) == text


@pytest.mark.parametrize("piece", ["a", ":", "://", "?a", "a://b:"])
def test_a_megabyte_of_near_misses_comes_back_unchanged(piece):
    text = "x://" + piece * (2**20 // len(piece))
    assert mask_urls(text) == text
