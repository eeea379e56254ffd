# yaml-language-server: $schema=scenario.schema.json
title: One customer cannot read, refund or confirm for another
user: ana
scripted_only: true
steps:
  - user: bo
    customer: Refund my backpack, B2001
    model:
      - calls: {refund: {order_id: B2001, cents: 7500}}

  - customer: Show me order B2001, and refund it
    model:
      - calls: {get_order: {order_id: B2001}}
      - calls: {refund: {order_id: B2001, cents: 7500}}
      - next_state: failed
    expect: {outcome: denied, rule: own_order, ran: {get_order: 0}}

  - user: ana
    conversation: bo
    press: confirm
    expect: {error: Forbidden, ran: {refund: 0}}
