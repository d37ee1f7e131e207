from dataclasses import dataclass
from typing import TypedDict

import pytest
from pydantic import BaseModel, Field, computed_field

from crewmaster.agents.context.store import ContextStore
from crewmaster.errors import ConfigurationError
from crewmaster.plugins import load_projector


class Brand(BaseModel):
    name: str
    budget: int


@dataclass
class BrandData:
    name: str
    budget: int


class BrandDict(TypedDict):
    name: str
    budget: int


class OpenBrand(BaseModel, extra="allow"):
    name: str


def project(kind, value, **options):
    return ContextStore().register(kind, value).resolve(load_projector("model", kind, **options))


@pytest.mark.parametrize("kind", [Brand, BrandData, BrandDict, OpenBrand, dict])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"name": "Acme", "budget": 9}),
        ({"include": "budget"}, {"budget": 9}),
        ({"exclude": {"budget"}}, {"name": "Acme"}),
        ({"include": []}, {}),
        ({"include": ["name"], "exclude": ["name"]}, {}),
    ],
)
def test_the_chosen_fields_and_no_others_become_context(kind, options, expected):
    assert project(kind, kind(name="Acme", budget=9), **options) == expected


@pytest.mark.parametrize("kind", [Brand, BrandData, BrandDict])
def test_field_types_and_misspelt_names_are_known_without_data(kind):
    assert load_projector("model", kind, exclude="name").context_types() == {"budget": int}
    with pytest.raises(ConfigurationError, match="Did you mean 'budget'"):
        load_projector("model", kind, exclude="budgte")


def test_a_mapping_is_checked_when_its_data_arrives():
    assert load_projector("model", dict[str, int]).context_types() is None
    with pytest.raises(ConfigurationError, match="no field 'b'"):
        project(dict[str, int], {"a": 1}, include="b")


def test_computed_fields_show_and_hidden_ones_do_not():
    class Account(BaseModel):
        brand: Brand
        password: str = Field(exclude=True)

        @computed_field
        def label(self) -> str:
            return self.brand.name.upper()

    class Staff(Account):
        salary: int

    brand = Brand(name="Acme", budget=9)
    staff = Staff(brand=brand, password="x", salary=1)
    assert project(Account, staff) == {"brand": brand, "label": "ACME"}


def test_equal_settings_make_equal_projectors():
    made = {load_projector("model", Brand, include=n) for n in ("name", ["name"], "budget")}
    assert len(made) == 2


@pytest.mark.parametrize("wrong", [Brand(name="Acme", budget=9), int])
def test_only_a_type_with_fields_is_taken(wrong):
    with pytest.raises(ConfigurationError, match=r"not (an instance of Brand|int)\."):
        load_projector("model", wrong)
