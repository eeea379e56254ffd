"""What a call cost, from the price list that ships inside genai-prices. Nothing is fetched."""

import asyncio

from agent_runtime.core.usage import Usage

_loaded = False


async def cost(provider: str, model: str, usage: Usage, cache_writes: int) -> float | None:
    """US dollars, or None where the price is not known."""
    global _loaded
    if _loaded:
        return _look_up(provider, model, usage, cache_writes)
    # Loading the list takes most of a second, for which other conversations must not wait.
    dollars = await asyncio.to_thread(_look_up, provider, model, usage, cache_writes)
    _loaded = True
    return dollars


def _look_up(provider: str, model: str, usage: Usage, cache_writes: int) -> float | None:
    import genai_prices

    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=cache_writes,
        )
        return float(genai_prices.calc_price(counts, model, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
