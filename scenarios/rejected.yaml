# yaml-language-server: $schema=scenario.schema.json
title: A reviewer rejects, and the customer never sees the note
user: bo
steps:
  - customer: Refund the bicycle, B2002, in full
    model:
      - calls: {refund: {order_id: B2002, cents: 60000}}

  - customer: yes

  - reviewer: reject
    text: Suspected fraud
    expect: {outcome: rejected, never_says: fraud, ran: {refund: 0}}
