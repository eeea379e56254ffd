# yaml-language-server: $schema=scenario.schema.json
title: A reviewer offers less, which needs a new yes
user: ana
steps:
  - customer: Refund A1002 in full
    model:
      - calls: {refund: {order_id: A1002, cents: 80000}}

  - customer: yes

  - reviewer: counter
    args: {cents: 30000}
    expect: {waiting_for: customer, says: $300.00, ran: {refund: 0}}

  - customer: yes
    expect: {outcome: completed, ran: {refund: 1}}
