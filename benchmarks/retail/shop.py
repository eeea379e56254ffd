"""The shop's records, and what each write does to them. Checking is left to the policy.

A write replaces records and never alters one, so copying a shop is copying three dicts.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, ValidationError

from agent_runtime import ConfigError

# Sums are exact. In JSON an amount is a number, as it is in the data.
Money = Annotated[Decimal, PlainSerializer(float, when_used="json")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Variant(Record):
    item_id: str
    options: Mapping[str, str]
    available: bool
    price: Money


class Product(Record):
    name: str
    product_id: str
    variants: Mapping[str, Variant]


class Name(Record):
    first_name: str
    last_name: str


class Address(Record):
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class Method(Record):
    source: Literal["gift_card", "credit_card", "paypal"]
    id: str
    balance: Money | None = None
    """Only a gift card has one."""
    brand: str | None = None
    last_four: str | None = None


class Customer(Record):
    user_id: str
    name: Name
    address: Address
    email: str
    payment_methods: Mapping[str, Method]
    orders: tuple[str, ...]


class Item(Record):
    name: str
    product_id: str
    item_id: str
    price: Money
    options: Mapping[str, str]


class Fulfillment(Record):
    tracking_id: tuple[str, ...]
    item_ids: tuple[str, ...]


class Payment(Record):
    transaction_type: Literal["payment", "refund"]
    amount: Money
    payment_method_id: str


class Order(Record):
    order_id: str
    user_id: str
    address: Address
    items: tuple[Item, ...]
    status: str
    fulfillments: tuple[Fulfillment, ...]
    payment_history: tuple[Payment, ...]
    cancel_reason: str | None = None
    return_items: tuple[str, ...] | None = None
    return_payment_method_id: str | None = None
    exchange_items: tuple[str, ...] | None = None
    exchange_new_items: tuple[str, ...] | None = None
    exchange_payment_method_id: str | None = None
    exchange_price_difference: Money | None = None

    def paid(self) -> dict[str, Decimal]:
        """What each method has paid and not had back."""
        net: dict[str, Decimal] = {}
        for each in self.payment_history:
            amount = each.amount if each.transaction_type == "payment" else -each.amount
            net[each.payment_method_id] = net.get(each.payment_method_id, 0) + amount
        return {method: amount for method, amount in net.items() if amount}

    def total(self) -> Decimal:
        return sum(self.paid().values(), Decimal())

    def has(self, item_ids: Sequence[str]) -> bool:
        """An id that is named twice must have been bought twice."""
        return Counter(item_ids) <= Counter(item.item_id for item in self.items)

    def places(self, item_ids: Sequence[str]) -> list[int]:
        """Where in `items` each of them is. No place is given twice."""
        left: list[str | None] = [item.item_id for item in self.items]
        places = []
        for item_id in item_ids:
            places.append(left.index(item_id))
            left[places[-1]] = None
        return places

    def pick(self, item_ids: Sequence[str]) -> list[Item]:
        return [self.items[place] for place in self.places(item_ids)]


def worth(items: Sequence[Item | Variant]) -> Decimal:
    return sum((item.price for item in items), Decimal())


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"Cannot read {path} ({error}). Name the retail data's folder.") from None


class _Data(Record):
    products: dict[str, Product]
    users: dict[str, Customer]
    orders: dict[str, Order]


@lru_cache(1)
def _parse(text: str) -> _Data:
    return _Data.model_validate_json(text)


@dataclass
class Shop:
    products: dict[str, Product]
    users: dict[str, Customer]
    orders: dict[str, Order]
    writes: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """Every write that reached this copy."""

    @classmethod
    def load(cls, path: Path) -> "Shop":
        try:
            data = _parse(read(path))
        except ValidationError as error:
            first = error.errors()[0]
            raise ConfigError(f"{path} is not a shop: {first['msg']} {first['loc']}.") from None
        return cls(data.products, data.users, data.orders).copy()

    def copy(self) -> "Shop":
        return Shop(dict(self.products), dict(self.users), dict(self.orders))

    def order(self, order_id: str, owner: str) -> Order | None:
        order = self.orders.get(order_id)
        return order if order and order.user_id == owner else None

    def product_of(self, item_id: str) -> Product | None:
        return next((each for each in self.products.values() if item_id in each.variants), None)

    def write(self, name: str, **args: Any) -> Order | Customer:
        """Make the write of this name, and return the record as it is afterwards."""
        self.writes.append((name, args))
        record: Order | Customer = getattr(self, f"_{name}")(**args)
        return record

    def _cancel_pending_order(self, order_id: str, reason: str) -> Order:
        self._refund_all(order_id)
        return self._update(order_id, status="cancelled", cancel_reason=reason)

    def _modify_pending_order_address(self, order_id: str, **address: str) -> Order:
        return self._update(order_id, address=Address(**address))

    def _modify_pending_order_payment(self, order_id: str, payment_method_id: str) -> Order:
        total = self.orders[order_id].total()
        self._refund_all(order_id)
        self._charge(order_id, payment_method_id, total)
        return self.orders[order_id]

    def _modify_pending_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        order = self.orders[order_id]
        items = self._swapped(order, item_ids, new_item_ids)
        self._charge(order_id, payment_method_id, worth(items) - worth(order.items))
        return self._update(order_id, items=items, status="pending (item modified)")

    # A return or an exchange is only requested here. Money moves when the items come back.

    def _return_delivered_order_items(
        self, order_id: str, item_ids: list[str], payment_method_id: str
    ) -> Order:
        return self._update(
            order_id,
            status="return requested",
            return_items=tuple(item_ids),
            return_payment_method_id=payment_method_id,
        )

    def _exchange_delivered_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        order = self.orders[order_id]
        items = self._swapped(order, item_ids, new_item_ids)
        return self._update(
            order_id,
            status="exchange requested",
            exchange_items=tuple(item_ids),
            exchange_new_items=tuple(new_item_ids),
            exchange_payment_method_id=payment_method_id,
            exchange_price_difference=worth(items) - worth(order.items),
        )

    def _modify_user_address(self, user_id: str, **address: str) -> Customer:
        self.users[user_id] = self.users[user_id].but(address=Address(**address))
        return self.users[user_id]

    def _update(self, order_id: str, **changes: Any) -> Order:
        self.orders[order_id] = self.orders[order_id].but(**changes)
        return self.orders[order_id]

    def _swapped(self, order: Order, old: list[str], new: list[str]) -> tuple[Item, ...]:
        items = list(order.items)
        for place, item_id in zip(order.places(old), new, strict=True):
            to = self.products[items[place].product_id].variants[item_id]
            items[place] = items[place].but(item_id=item_id, price=to.price, options=to.options)
        return tuple(items)

    def _refund_all(self, order_id: str) -> None:
        for method_id, amount in self.orders[order_id].paid().items():
            self._charge(order_id, method_id, -amount)

    def _charge(self, order_id: str, method_id: str, amount: Decimal) -> None:
        """A negative amount is a refund."""
        if not amount:
            return
        order = self.orders[order_id]
        payment = Payment(
            transaction_type="payment" if amount > 0 else "refund",
            amount=abs(amount),
            payment_method_id=method_id,
        )
        self._update(order_id, payment_history=(*order.payment_history, payment))
        customer = self.users[order.user_id]
        method = customer.payment_methods[method_id]
        if method.balance is not None:
            spent = {method_id: method.but(balance=method.balance - amount)}
            methods = {**customer.payment_methods, **spent}
            self.users[order.user_id] = customer.but(payment_methods=methods)
