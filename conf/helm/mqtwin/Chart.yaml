apiVersion: v2
name: mqtwin
description: The jobs of mqtwin, which replicates Apache ActiveMQ Classic across regions
version: 0.1.0
appVersion: "0.1.0"
