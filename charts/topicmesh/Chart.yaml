apiVersion: v2
name: topicmesh
description: Publish/subscribe over AMQP, with durable subscriptions that outlive their shard
type: application
version: 0.2.0
appVersion: 0.2.0
# The CRDs use selectable fields.
kubeVersion: ">=1.31.0-0"
keywords: [amqp, messaging, operator]
