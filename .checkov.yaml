file: [template.yaml]
framework: [cloudformation]
skip-download: true
compact: true
quiet: true
skip-check:
  # Reserved concurrency fails to deploy in a new account, whose whole quota may be 10. The API's throttle bounds the load.
  - CKV_AWS_115
  # Only two functions get events that nothing waits for, and those have a failure destination, which replaces a dead-letter queue.
  - CKV_AWS_116
  # No function reaches a private network unless the operator gives subnets, and then those that need them are put there.
  - CKV_AWS_117
  # Tables, secrets, logs, variables and the queue are encrypted with AWS's own keys. A customer's key adds a price, a
  # quota and a way to lose the audit log. The variables hold no secret.
  - CKV_AWS_119
  - CKV_AWS_149
  - CKV_AWS_158
  - CKV_AWS_173
  - CKV_AWS_27
  # The audit log records each upload, and each download by an agent. S3's access log would need a second bucket.
  - CKV_AWS_18
