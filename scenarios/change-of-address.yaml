# yaml-language-server: $schema=scenario.schema.json
title: An address changes while the order is pending, and not once it has left
user: ana
steps:
  - customer: Please send A1004 to 9 Mill Lane
    model:
      - calls: {change_address: {order_id: A1004, address: 9 Mill Lane}}
    expect: {state: confirm, rule: not_yet_sent}

  - customer: yes
    expect: {outcome: completed, ran: {change_address: 1}}

  - customer: Send A1001 there too
    model:
      - calls: {change_address: {order_id: A1001, address: 9 Mill Lane}}
      - reply: I am sorry.
    expect:
      verdict: deny
      says: That order has already left
      ran: {change_address: 1}
