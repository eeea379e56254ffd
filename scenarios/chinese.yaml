# yaml-language-server: $schema=scenario.schema.json
title: A customer who writes in Chinese
user: ana
steps:
  - customer: 订单 A1001 到货时已经碎了，请退款
    model:
      - calls: {refund: {order_id: A1001, cents: 4999}}
        reply: 很抱歉给您带来不便。
    expect: {state: confirm}

  - customer: 是的
    expect: {outcome: completed, ran: {refund: 1}}

  - customer: A1006 也请全额退款
    model:
      - calls: {refund: {order_id: A1006, cents: 1500}}

  - customer: 不要
    expect: {outcome: declined, ran: {refund: 1}}
