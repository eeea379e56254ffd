"""The tools, under the names and arguments that the benchmark's tasks use."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from agent_runtime import Context, Risk, Tool, tool
from benchmarks.retail import arithmetic, facts
from benchmarks.retail.shop import Customer, Record

OrderId = Annotated[str, Field(description="With its leading '#', such as '#W0000000'.")]
ItemIds = Annotated[
    list[str],
    Field(min_length=1, max_length=100, description="Repeat an id for each piece of it."),
]
Text = Annotated[str, Field(pattern=r"\S", max_length=200)]
Line2 = Annotated[str, Field(max_length=200, description="Empty if there is none.")]

# A gift card pays for several orders, so a write needs its whole customer to itself.
write = partial(tool, resource="customer:{user}")


def _found(what: str, record: Record | None) -> Any:
    """A miss is an answer, so that the model can ask the customer again."""
    if record is None:
        return {"error": f"{what} not found."}
    return record.model_dump(mode="json", exclude_none=True)


def _identify(ctx: Context, matches: Iterable[Customer]) -> Any:
    # Once the customer is known, nobody else can be found.
    ids = [each.user_id for each in matches if ctx.user in (None, each.user_id)]
    if len(ids) != 1:
        return _found("User", None)
    ctx.identify(ids[0])
    return ids[0]


def _folded(*texts: str) -> list[str]:
    return [text.strip().casefold() for text in texts]


@tool(risk=Risk.READ, anonymous=True)
async def find_user_id_by_email(ctx: Context, email: str) -> Any:
    """Identify the customer by email."""
    users, given = ctx.deps.users.values(), _folded(email)
    return _identify(ctx, (each for each in users if _folded(each.email) == given))


@tool(risk=Risk.READ, anonymous=True)
async def find_user_id_by_name_zip(ctx: Context, first_name: str, last_name: str, zip: str) -> Any:
    """Identify the customer by name and zip code."""
    given = _folded(first_name, last_name)
    near = (each for each in ctx.deps.users.values() if each.address.zip == zip.strip())
    return _identify(
        ctx, (c for c in near if _folded(c.name.first_name, c.name.last_name) == given)
    )


@tool(risk=Risk.READ)
async def get_user_details(ctx: Context, user_id: str) -> Any:
    """The customer's address, payment methods and order ids."""
    return _found("User", ctx.deps.users.get(user_id))


@tool(risk=Risk.READ)
async def get_order_details(ctx: Context, order_id: OrderId) -> Any:
    """The status, items and payments of one of the customer's orders."""
    return _found("Order", ctx.deps.order(order_id, ctx.user))


@tool(risk=Risk.READ)
async def get_product_details(ctx: Context, product_id: str) -> Any:
    """A product and all its variants. A product id is not an item id."""
    return _found("Product", ctx.deps.products.get(product_id))


@tool(risk=Risk.READ)
async def get_item_details(ctx: Context, item_id: str) -> Any:
    """One variant's options, price and availability."""
    product = ctx.deps.product_of(item_id)
    return _found("Item", product and product.variants[item_id])


@tool(risk=Risk.READ)
async def list_all_product_types(ctx: Context) -> dict[str, str]:
    """The name and id of every product."""
    return dict(sorted((each.name, each.product_id) for each in ctx.deps.products.values()))


@tool(risk=Risk.READ)
async def calculate(expression: Annotated[str, Field(max_length=1000)]) -> Any:
    """Work out a sum with + - * / and brackets, to two decimal places."""
    result = arithmetic.evaluate(expression)
    return {"error": "That cannot be calculated."} if result is None else str(result)


@tool(risk=Risk.READ, anonymous=True)
async def transfer_to_human_agents(ctx: Context, summary: str) -> str:
    """Hand the customer to a person, if no other tool can meet the request."""
    ctx.hand_off()
    return "Transferred."


@write(risk=Risk.IRREVERSIBLE, confirm=facts.cancel_line)
async def cancel_pending_order(
    ctx: Context, order_id: OrderId, reason: Literal["no longer needed", "ordered by mistake"]
) -> Any:
    """Cancel a whole pending order and refund it."""
    return _write(**locals(), name="cancel_pending_order")


@write(risk=Risk.WRITE, confirm=partial(facts.address_line, "the address of order {order_id}"))
async def modify_pending_order_address(
    ctx: Context,
    order_id: OrderId,
    address1: Text,
    address2: Line2,
    city: Text,
    state: Text,
    country: Text,
    zip: Text,
) -> Any:
    """Change where a pending order is shipped."""
    return _write(**locals(), name="modify_pending_order_address")


@write(risk=Risk.IRREVERSIBLE, confirm=facts.payment_line)
async def modify_pending_order_payment(
    ctx: Context, order_id: OrderId, payment_method_id: str
) -> Any:
    """Pay for a pending order with another of the customer's methods."""
    return _write(**locals(), name="modify_pending_order_payment")


@write(risk=Risk.IRREVERSIBLE, confirm=partial(facts.swap_line, "Swap"))
async def modify_pending_order_items(
    ctx: Context,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: ItemIds,
    payment_method_id: str,
) -> Any:
    """Swap items of a pending order, pair by pair, for other variants. It locks the order."""
    return _write(**locals(), name="modify_pending_order_items")


@write(risk=Risk.IRREVERSIBLE, confirm=facts.return_line)
async def return_delivered_order_items(
    ctx: Context, order_id: OrderId, item_ids: ItemIds, payment_method_id: str
) -> Any:
    """Request the return of items of a delivered order. Once for each order."""
    return _write(**locals(), name="return_delivered_order_items")


@write(risk=Risk.IRREVERSIBLE, confirm=partial(facts.swap_line, "Exchange"))
async def exchange_delivered_order_items(
    ctx: Context,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: ItemIds,
    payment_method_id: str,
) -> Any:
    """Request an exchange, pair by pair, of items of a delivered order. Once for each order."""
    return _write(**locals(), name="exchange_delivered_order_items")


@write(risk=Risk.WRITE, confirm=partial(facts.address_line, "your default address"))
async def modify_user_address(
    ctx: Context,
    user_id: str,
    address1: Text,
    address2: Line2,
    city: Text,
    state: Text,
    country: Text,
    zip: Text,
) -> Any:
    """Change the customer's default address. Existing orders keep theirs."""
    return _write(**locals(), name="modify_user_address")


def _write(ctx: Context, name: str, **args: Any) -> Any:
    return _found("Record", ctx.deps.write(name, **args))


ORDER_WRITES: list[Tool[..., Any]] = [
    cancel_pending_order,
    modify_pending_order_address,
    modify_pending_order_payment,
    modify_pending_order_items,
    return_delivered_order_items,
    exchange_delivered_order_items,
]
OPEN_LOOKUPS: list[Tool[..., Any]] = [
    find_user_id_by_email,
    find_user_id_by_name_zip,
    get_order_details,
    get_product_details,
    get_item_details,
    list_all_product_types,
    calculate,
    transfer_to_human_agents,
]
TOOLS: list[Tool[..., Any]] = [*OPEN_LOOKUPS, get_user_details, *ORDER_WRITES, modify_user_address]

for each in ORDER_WRITES:
    each.facts(facts.load)
