# yaml-language-server: $schema=scenario.schema.json
title: The model asks which order is meant, and the customer confirms by button
user: ana
steps:
  - customer: Something I bought arrived broken
    model:
      - calls: {list_orders: {}}
      - reply: Which order was it?
    expect: {state: collect, waiting_for: customer, says: Which order}

  - customer: The teapot
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}
    expect:
      plan: {refund: {order_id: A1001, cents: 4999}}

  - press: confirm
    expect: {state: done, ran: {refund: 1}}

  - press: confirm  # A double click.
    expect: {state: done, ran: {refund: 1}}
