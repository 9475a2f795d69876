"""What a strict build does not check: that the generated pages hold what they should."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


def documented(site, page):
    return set(re.findall(r'id="(thalweg\.[\w.]+)"', (site / "reference" / "api" / f"{page}.html").read_text()))


@pytest.mark.parametrize("package", ["dsl", "testing", "faust"])
def test_every_exported_name_is_in_the_api_reference(site, package):
    exported = importlib.import_module(f"thalweg.{package}").__all__
    assert {f"thalweg.{package}.{name}" for name in exported} - documented(site, package) == set()


@pytest.mark.parametrize("path", ["dsl.Stream", "dsl.Table", "dsl.Topology", "testing.Driver"])
def test_a_class_is_listed_with_its_methods(site, path):
    package, name = path.split(".")
    methods = inspect.getmembers(getattr(importlib.import_module(f"thalweg.{package}"), name), inspect.isfunction)
    public = {f"thalweg.{path}.{method}" for method, _ in methods if not method.startswith("_")}
    assert public
    assert public - documented(site, package) == set()


def test_every_aggregator_is_in_the_api_reference(site):
    exported = importlib.import_module("thalweg.dsl.agg").__all__
    assert {f"thalweg.dsl.agg.{name}" for name in exported} <= documented(site, "dsl")


def test_the_fixture_and_the_container_are_in_the_api_reference(site):
    expected = {"thalweg.testing.fixtures.kafka", "thalweg.testing.container.KafkaContainer.network_address"}
    assert expected <= documented(site, "testing")


def test_a_link_out_of_the_manual_leads_to_a_listing_of_the_file(site):
    listing = "source/topologies/thalweg/examples/flights.py.html"
    assert f'href="../{listing}"' in (site / "tutorials" / "flights.html").read_text()
    assert "late-flights" in (site / listing).read_text()
