# yaml-language-server: $schema=scenario.schema.json
title: A plan that nobody answers expires
user: ana
steps:
  - customer: Refund order A1001
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}

  - wait: 25 hours
    expect: {outcome: expired, says: has expired}

  - press: confirm
    expect: {outcome: expired, ran: {refund: 0}}
