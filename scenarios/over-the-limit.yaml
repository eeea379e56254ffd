# yaml-language-server: $schema=scenario.schema.json
title: More than $2,000 on one order is denied, with a reason and a reference
user: ana
steps:
  - customer: Refund the sofa, A1003, in full
    model:
      - calls: {refund: {order_id: A1003, cents: 240000}}
      - reply: I am sorry.
    expect:
      verdict: deny
      rule: order_limits
      says: ["at most $2,000.00", Your reference is]
      ran: {refund: 0}
