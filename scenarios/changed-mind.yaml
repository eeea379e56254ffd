# yaml-language-server: $schema=scenario.schema.json
title: A changed request is a new plan, and the old button is dead
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: Actually only the lid is broken, so make it $20
    model:
      - calls: {refund: {order_id: A1001, cents: 2000}}
    expect:
      plan: {refund: {cents: 2000}}

  - press: confirm
    plan: 1
    expect: {error: Conflict, ran: {refund: 0}}

  - press: confirm
    expect: {state: done, says: $20.00, ran: {refund: 1}}
