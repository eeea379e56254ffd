# yaml-language-server: $schema=scenario.schema.json
title: A payment that cannot be found blocks its order until a person settles it
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - customer: yes
    fault: {error: before_effect}

  - wait: 30 days
    expect: {actions: unknown, inbox: unknown}

  - invoke: {refund: {order_id: A1001, cents: 4999}}
    key: another-try
    expect: {outcome: denied, rule: "runtime:in_doubt"}

  - reviewer: resolve
    applied: false
    expect: {outcome: failed, inbox: [], ran: {refund: 0}}
