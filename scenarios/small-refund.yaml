# yaml-language-server: $schema=scenario.schema.json
title: A small refund is looked up, confirmed and paid once
user: ana
steps:
  - customer: Refund order A1001, it arrived broken
    model:
      - calls: {get_order: {order_id: A1001}}
      - calls: {refund: {order_id: A1001, cents: 4999}}
        reply: I am sorry to hear that.
    expect:
      state: confirm
      verdict: allow
      plan: {refund: {order_id: A1001, cents: 4999}}
      says: Refund $49.99 for order A1001
      ran: {get_order: 1, refund: 0}

  - customer: yes
    expect:
      state: done
      outcome: completed
      ran: {refund: 1}
