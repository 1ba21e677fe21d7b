import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def shop(fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(**runpy.run_module("examples.catalogue_sync"))


def test_offers_go_at_once_and_other_edits_are_merged(fleet, shop):
    shop.edit("mug", title="Mug", price="9")
    fleet.run(1)
    assert shop.read("marketplace", "mug") == {"price": "9"}

    shop.edit("mug", title="Blue mug")
    shop.edit("mug", colour="blue")
    fleet.drain()
    assert shop.read("marketplace", "mug") == {"price": "9", "title": "Blue mug", "colour": "blue"}
    assert len(fleet.times(shop.SyncDetails)) == 1


def test_a_late_redrive_sends_the_present_price(fleet, shop):
    Path("marketplace.down").touch()
    shop.edit("mug", price="9")
    fleet.run(300)
    Path("marketplace.down").unlink()
    shop.write("shop", "mug", {"price": "8"})
    fleet.run(600)
    assert shop.read("marketplace", "mug") == {"price": "8"}
    assert fleet.client.status().failed == 0


def test_reconciling_mends_what_outlasted_every_redrive(fleet, shop):
    Path("marketplace.down").touch()
    shop.edit("mug", stock="3", title="Mug")
    fleet.run(86400)
    Path("marketplace.down").unlink()
    assert shop.read("marketplace", "mug") == {}
    shop.Reconcile().dispatch()
    fleet.drain()
    assert shop.read("marketplace", "mug") == {"stock": "3", "title": "Mug"}
