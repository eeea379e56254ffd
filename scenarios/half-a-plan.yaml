# yaml-language-server: $schema=scenario.schema.json
title: A plan stops at the action that fails, and the receipt says which ran
user: ana
steps:
  - customer: Refund A1001 and then A1006, both in full
    model:
      - calls:
          - refund: {order_id: A1001, cents: 4999}
          - refund: {order_id: A1006, cents: 1500}

  - customer: yes
    fault: {raises: NoEffect, nth: 2}
    expect:
      outcome: failed
      actions: [ok, failed]
      says: ["Done: Refund $49.99", "Not done: Refund $15.00"]
      ran: {refund: 1}
