# yaml-language-server: $schema=scenario.schema.json
title: Splitting a refund does not get it under the 30-day limit
user: ana
steps:
  - earlier: {refund: {order_id: A1003, cents: 40000}}
    ago: 10 days

  - customer: Refund $200 of A1002
    model:
      - calls: {refund: {order_id: A1002, cents: 20000}}

  - customer: yes
    expect: {verdict: escalate, waiting_for: staff}

  - customer: never mind
    expect: {outcome: declined, inbox: []}

  - wait: 21 days

  - customer: Refund $200 of A1002 after all
    model:
      - calls: {refund: {order_id: A1002, cents: 20000}}

  - customer: yes
    expect: {verdict: allow, outcome: completed, ran: {refund: 1}}
