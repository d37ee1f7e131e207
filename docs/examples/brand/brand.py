"""A brand from a brief: colours, then typography, then a visual identity, beside a tagline."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from crewmaster import AgentConfig, ExecutionConfig, Operation, execute_sync
from crewmaster.plugins import read_yaml


class Brief(BaseModel):
    name: str
    product: str
    audience: str
    mood: str


# A small model chooses from a list far better than it invents a hex code or a font's name.
class Colours(BaseModel):
    primary: Literal["brown", "green", "blue", "red", "purple", "black"]
    accent: Literal["yellow", "orange", "pink", "gold", "turquoise"]


class Typography(BaseModel):
    heading_font: Literal["Playfair Display", "Montserrat", "Pacifico", "Oswald"]
    body_font: Literal["Open Sans", "Lora", "Roboto"]


# Patterns steer sampling too. These allow one plain sentence, so the model cannot ramble.
WORDS = r"( [A-Za-z][A-Za-z'-]{0,14},?){2,30}"


class VisualIdentity(BaseModel):
    logo: str = Field(pattern=rf"^A drawing of a{WORDS}\.$")
    photo: str = Field(pattern=rf"^A photo of{WORDS}\.$")


class Tagline(BaseModel):
    slogan: str = Field(pattern=rf"^[A-Z][a-z]{{0,14}}{WORDS}[.!]$")


class Brand(BaseModel):
    colours: Colours
    typography: Typography
    visual_identity: VisualIdentity
    tagline: Tagline


designer = AgentConfig(
    name="designer",
    identity_blocks=["blocks://agents/designer.j2"],
    runtime_hints={"temperature": 0},
)
copywriter = AgentConfig(
    name="copywriter",
    identity_blocks=["blocks://agents/copywriter.j2"],
    runtime_hints={"temperature": 0},
)

# The order follows from what each operation consumes. Brand is filled from the four results.
brand_generation = Operation(
    name="brand_generation",
    produces=Brand,
    sub_operations=[
        Operation(
            name="colours",
            produces=Colours,
            agent=designer,
            task_blocks=["blocks://tasks/colours.j2"],
            consumes=[Brief],
        ),
        Operation(
            name="typography",
            produces=Typography,
            agent=designer,
            task_blocks=["blocks://tasks/typography.j2"],
            consumes=[Brief, Colours],
        ),
        Operation(
            name="visual_identity",
            produces=VisualIdentity,
            agent=designer,
            task_blocks=["blocks://tasks/visual_identity.j2"],
            consumes=[Brief, Colours, Typography],
        ),
        Operation(
            name="tagline",
            produces=Tagline,
            agent=copywriter,
            task_blocks=["blocks://tasks/tagline.j2"],
            consumes=[Brief],
        ),
    ],
)


def main() -> None:
    here = Path(__file__).parent
    brief = Brief.model_validate(read_yaml((here / "brief.yaml").read_bytes(), "brief.yaml"))
    config = ExecutionConfig.from_file(here / "crewmaster.yaml")
    brand = execute_sync(brand_generation, inputs=[brief], config=config)
    print(type(brand).__name__, brand.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
