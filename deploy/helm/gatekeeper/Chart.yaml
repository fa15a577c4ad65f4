apiVersion: v2
name: gatekeeper
description: An egress gateway that brokers credentials for many sandboxes
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
