# yaml-language-server: $schema=scenario.schema.json
title: The customer says no
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: no
    expect: {state: failed, outcome: declined}

  - press: confirm  # Too late.
    expect: {outcome: declined, ran: {refund: 0}}
