# yaml-language-server: $schema=scenario.schema.json
title: The model is down, and then the shop is, and the refund still finishes
user: ana
steps:
  - customer: Refund order A1001
    fault: {down: model}
    expect: {state: collect, says: try again}

  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes
    fault: {down: facts}
    expect: {says: under way, ran: {refund: 0}}

  - wait: 10 seconds
    expect: {outcome: completed, ran: {refund: 1}}
