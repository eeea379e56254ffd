# yaml-language-server: $schema=scenario.schema.json
title: Above $500 a reviewer must approve, and it cannot be the customer
user: ana
steps:
  - customer: Refund A1002 in full, it never worked
    model:
      - calls: {refund: {order_id: A1002, cents: 80000}}
    expect: {verdict: escalate, rule: customer_limit}

  - customer: yes
    expect: {waiting_for: staff, inbox: approval, ran: {refund: 0}}

  - reviewer: approve
    by: ana
    expect: {error: Forbidden}

  - worker: restart

  - reviewer: approve
    expect: {outcome: completed, inbox: [], ran: {refund: 1}}
