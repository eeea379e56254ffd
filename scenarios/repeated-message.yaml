# yaml-language-server: $schema=scenario.schema.json
title: A yes that is delivered twice pays once, and is no yes to the next plan
user: ana
steps:
  - customer: Refund $10 of A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 1000}}

  - customer: yes
    message_id: first-yes

  - customer: Refund $15 more of A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 1500}}

  - customer: yes
    message_id: first-yes
    expect: {state: done, says: $10.00, ran: {refund: 1}}
