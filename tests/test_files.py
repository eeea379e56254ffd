"""A TOML file gives exactly what it says, or an error that names the slip."""

from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, StrictBool, create_model

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.files import MAX_BYTES, load_toml


class Tier(BaseModel):
    ceiling: int = 0


class Limits(BaseModel):
    limit: Decimal
    days: int = Field(30, gt=0)
    rate: float = 0.5
    wait: timedelta = timedelta()
    enabled: StrictBool = False
    tiers: dict[str, Tier] = {}
    steps: list[Tier] | None = None
    caps: list[int] = []


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "limits.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_toml(Limits, path)

    return load


def test_a_file_saved_on_windows_reads_the_same(load):
    text = "limit = 5\n\nenabled = true\nrate = 0.25\nwait = 1.5\n[tiers.gold]\nceiling = 9\n"
    expected = Limits(limit=5, enabled=True, rate=0.25, wait=1.5, tiers={"gold": Tier(ceiling=9)})
    assert load(text) == load("\ufeff" + text.replace("\n", "\r\n")) == expected


def test_decimals_are_exact(load):
    assert str(load("limit = 12345678901234567.10").limit) == "12345678901234567.10"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("limit = 1\ndasy = 3", "unknown key 'dasy'. Did you mean 'days'?"),
        ("LIMIT = 1", "Did you mean 'limit'?"),
        ("limit = 1\nzzz = 3", "Use one of: limit, days"),
        ("limit = 1\n[tiers.gold]\ncieling = 1", "'tiers.gold.cieling'. Did you mean 'ceiling'?"),
        ("limit = 1\n[[steps]]\ncieling = 1", "'steps.0.cieling'. Did you mean 'ceiling'?"),
        ("", "'limit' is missing"),
        ("limit = true", "'limit'"),
        ("limit = 1\ndays = true", "'days' is true. Write a number."),
        ("limit = 1\nrate = false", "'rate' is false"),
        ("limit = 1\nwait = true", "'wait' is true"),
        ("limit = 1\ncaps = [1, true]", "'caps.1' is true"),
        ("limit = nan", "'limit' is NaN"),
        ("limit = 1\nrate = -inf", "finite"),
        ("limit = 1\nrate = 1e999", "finite"),
        ("limit = 1\nrate = 'nan'", "finite"),
        ("limit = 1\ndays = 1.5", "'days'"),
        ("limit = 1\ndays = 5.000", "'days' is 5.000. Write a whole number"),
        ("limit = 1\ncaps = [50.00]", "'caps.0' is 50.00"),
        ("limit = 1\ndays = 0", "'days': Input should be greater than 0."),
        ("\nlimit = 1,000", "line 2"),
        ("limit = $5", "currency sign"),
        ("limit = 1\n# café".encode("cp1252"), "line 2: this is not UTF-8"),
        ("limit = 1".encode("utf-16"), "Save it as UTF-8"),
        pytest.param("limit = " + "9" * 5000, "not valid TOML", id="digits"),
        pytest.param("limit = " + "[" * 5000, "nested too deeply", id="nesting"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than", id="size"),
    ],
)
def test_a_slip_is_named(load, content, complaint):
    with pytest.raises(ConfigError, match=r"limits\.toml") as raised:
        load(content)
    assert complaint in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml.*Check the path"):
        load_toml(Limits, tmp_path / "absent.toml")


def test_a_whole_amount_with_a_point_suits_every_other_kind_of_number(load):
    loaded = load("limit = 50.00\nrate = 2.0\nwait = 3.0")
    assert (str(loaded.limit), loaded.rate, loaded.wait.seconds) == ("50.00", 2, 3)


def test_every_missing_key_is_named(tmp_path):
    (tmp_path / "empty.toml").touch()
    with pytest.raises(ConfigError, match=r"'low' is missing.*\n.*'high' is missing"):
        load_toml(create_model("Range", low=int, high=int), tmp_path / "empty.toml")


@pytest.mark.parametrize("args", [("limits.toml", Limits), (dict, "limits.toml")])
def test_the_schema_comes_first(args):
    with pytest.raises(ConfigError, match="Pydantic model first"):
        load_toml(*args)
