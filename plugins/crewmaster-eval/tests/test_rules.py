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
