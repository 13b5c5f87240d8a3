apiVersion: v2
name: causeway
description: A cloud-controller-manager for Hetzner Cloud and OpenStack
type: application
# make dist sets both versions.
version: 0.0.0-dev
appVersion: dev
