"""List prices and context windows for CrewMaster, from genai-prices."""

from collections.abc import Callable, Mapping

from crewmaster.execution.config import PriceList
from crewmaster.plugins import hookimpl
from crewmaster_prices.list_prices import ListPrices

__all__ = ["ListPrices"]


@hookimpl
def crewmaster_price_lists() -> Mapping[str, Callable[..., PriceList]]:
    return {"auto": ListPrices}
