# yaml-language-server: $schema=scenario.schema.json
title: Two conversations race to refund one order, and only one does
user: ana
steps:
  - conversation: phone
    customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - conversation: laptop
    customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - conversation: phone
    customer: yes
    fault: {pause: before_claim}  # It has seen that $49.99 is refundable.

  - conversation: laptop
    customer: yes
    expect: {outcome: completed}

  - worker: resume
    expect: {outcome: denied, says: Only $0.00 is left, ran: {refund: 1}}
