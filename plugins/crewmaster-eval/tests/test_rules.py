from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel

from crewmaster import ConfigurationError, ToolCall
from crewmaster_eval import CalledTools, Case, CloseTo, Contains, Equals, HasFields, Matches, Trial


class Address(BaseModel):
    city: str
    floor: int


class Person(BaseModel):
    name: str
    address: Address


PERSON = Person(name="A", address=Address(city="Lima", floor=2))


@pytest.mark.parametrize(
    ("rule", "output", "right", "wrong"),
    [
        (Equals(), " Lima\n", "Lima", "lima"),
        (Equals(ignore_case=True), "Lima", "LIMA", "Quito"),
        (Equals(), "Café noir", "Cafe\u0301\xa0noir", "Cafe noir"),
        (Equals(), "007", "007", 7),
        (Equals(), 18.0, "18", "18.5"),
        (Equals(), 1, 1, True),
        (Equals(), False, "FALSE", "yes"),
        (Equals(), None, None, 0),
        (Equals(), [1, 2], "[1, 2]", [2, 1]),
        (Equals(), PERSON.address, {"city": "Lima", "floor": "2"}, {"city": "Lima"}),
        (Equals(field="address.city"), PERSON, "Lima", "A"),
        (HasFields(), PERSON, {"address": {"floor": 2}}, {"address": {"floor": 3}}),
        (Contains(), "in Lima, Peru", ["Lima", "Peru"], ["Lima", "Chile"]),
        (Contains(), ["ab", "c"], "c", "a"),
        (Matches(), "order 42", r"\d{2}$", r"^\d"),
        (CloseTo(absolute=0.1), 1.1, 1.0, 0.99),
        (CloseTo(relative=0.01), "1,000.5", 1010, 1020),
    ],
)
def test_a_rule_passes_the_right_value_and_fails_the_wrong_one(rule, output, right, wrong):
    assert rule(Trial(Case("1", {"expected": right}), output)) is True
    assert rule(Trial(Case("1", {"expected": wrong}), output)) is False


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        (CalledTools(), "pay, find", "find, mail"),
        (CalledTools(), ["find"], []),
        (CalledTools(only=True), ["pay", "find"], ["find"]),
        (CalledTools(in_order=True), "find;pay", "pay;find"),
    ],
)
def test_called_tools(rule, right, wrong):
    calls = [ToolCall("1", "find"), ToolCall("2", "pay")]
    assert rule(Trial(Case("1", {"tools": right}), "", calls)) is True
    assert rule(Trial(Case("1", {"tools": wrong}), "", calls)) is False


@pytest.mark.parametrize(
    ("rule", "expected", "cause"),
    [
        (Equals(field="adress"), 1, "Did you mean 'address'"),
        (Equals(field="address.floor"), "two", "'two' is not a number"),
        (Equals(), "Lima", "Set 'field' to one of: name, address"),
        (HasFields(), {"nam": "A"}, "Did you mean 'name'"),
        (HasFields(), {}, "does not map fields"),
        (Contains(), "", "every output would pass"),
        (Matches(), "(", "Matches cannot use"),
    ],
)
def test_a_comparison_that_makes_no_sense_is_refused(rule, expected, cause):
    with pytest.raises(ConfigurationError, match=cause):
        rule.verify(Case("1", {"expected": expected}), Person)


class Size(Enum):
    SMALL = "small"


class Invoice(BaseModel):
    total: Decimal = Decimal("12.5")
    at: datetime = datetime(2024, 5, 1, 10, tzinfo=UTC)
    tags: set[str] = {"a", "b"}
    team: Literal["billing", "delivery"] = "billing"
    teams: list[Literal["billing", "delivery"]] = ["billing"]
    size: Size | None = Size.SMALL
    stops: list[Address] = [PERSON.address]
    note: str = "paid"


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        (Equals(field="total"), "12.50", "12.500000000000000001"),
        (Equals(field="total"), "12,50", 12),
        (Equals(field="at"), "2024-05-01T10:00:00+00:00", "2024-05-01T10:00:00+01:00"),
        (Equals(field="at"), "2024-05-01 12:00+02:00", "2024-05-01T10:00:00"),
        (Equals(field="tags"), '["b", "a"]', ["a"]),
        (Equals(field="tags"), {"b", "a"}, ["a", "b", "c"]),
        (Equals(field="size"), "small", "null"),
        (Equals(field="team", ignore_case=True), "Billing", "delivery"),
        (Equals(field="stops.0.city"), "Lima", "Quito"),
        (Equals(field="stops.1.city"), None, "Lima"),
        (Equals(field="team", column="expected.team"), {"team": "billing"}, '{"team": "delivery"}'),
        (Equals(), Invoice(total=Decimal("12.50")), Invoice(total=Decimal("12.51"))),
        (HasFields(), {"total": "12.50", "tags": ["b", "a"]}, {"total": "12.05"}),
        (Contains(field="tags"), "b", "c"),
    ],
)
def test_the_expected_value_is_read_as_the_type_of_the_output(rule, right, wrong):
    for expected, passes in ((right, True), (wrong, False)):
        rule.verify(case := Case("1", {"expected": expected}), Invoice)
        assert rule(Trial(case, Invoice())) is passes


@pytest.mark.parametrize(
    ("rule", "expected", "cause"),
    [
        (Equals(field="team"), "biling", "none of: billing, delivery. Did you mean 'billing'"),
        (Equals(field="size"), "smal", "Did you mean 'small'"),
        (HasFields(), {"teams": ["biling"]}, "Did you mean 'billing'"),
        (Contains(field="teams"), "biling", "Did you mean 'billing'"),
        (Contains(field="team"), "biling", "fits none of: billing, delivery"),
        (Matches(field="team"), "^biling", "fits none of: billing, delivery"),
        (Equals(field="teams"), "billing, delivery", "is no list. Write it as JSON"),
        (Equals(field="total"), "much", "is not a number"),
        (Equals(field="at"), "May Day", "is no datetime"),
        (Equals(field="note"), None, "is not text"),
        (Equals(field="stops.0.floor"), "2.5", "not a whole number"),
        (Equals(field="stops.city"), "Lima", "by its position first, as in '0.city'"),
        (Equals(field="stops.0.cty"), "Lima", "Did you mean 'city'"),
        (Equals(field="stops.0"), {"city": "Lima"}, "also has: floor. Give those, or use HasF"),
        (Equals(field="team"), {"team": "billing"}, "Set 'column' to 'expected.team'"),
        (Matches(field="note"), {"note": "paid"}, "Set 'column' to 'expected.note'"),
        (Equals(column="expected.tem"), {"team": "a"}, "Did you mean 'expected.team'"),
    ],
)
def test_a_value_that_no_output_could_match_is_refused(rule, expected, cause):
    with pytest.raises(ConfigurationError, match=cause):
        rule.verify(Case("1", {"expected": expected}), Invoice)


@pytest.mark.parametrize(("name", "passes"), [("files.read", 1), ("files_read", 1), ("files", 0)])
def test_a_tool_goes_by_its_own_name_or_by_the_one_that_the_model_saw(name, passes):
    trial = Trial(Case("1", {"tools": name}), "", [ToolCall("1", "files_read")])
    assert CalledTools(only=True)(trial) == passes
