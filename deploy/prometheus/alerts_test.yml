# promtool test rules alerts_test.yml
#
# Each case has a subject that is sick and one that is well. Its alert must not fire before
# its time, and then for the sick one alone. A value stands for each minute.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: PerigeeServerDown
    interval: 1m
    input_series:
      - {series: 'up{job="perigeemq-broker",instance="sick"}', values: 0+0x40}
      - {series: 'up{job="perigeemq-broker",instance="well"}', values: 1+0x40}
      - {series: 'up{job="node",instance="other"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeServerDown",alertstate="firing"}', eval_time: 1m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeServerDown",alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeServerDown",alertstate="firing",severity="warning",job="perigeemq-broker",instance="sick"}', value: 1}

  - name: PerigeeNoNameServer
    interval: 1m
    input_series:
      - {series: 'up{job="perigeemq-nameserver",instance="a"}', values: 0+0x40}
      - {series: 'up{job="perigeemq-nameserver",instance="b"}', values: 0+0x5 1+0x34}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeNoNameServer",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeNoNameServer",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeNoNameServer",alertstate="firing",severity="critical"}', value: 1}
      - {expr: 'ALERTS{alertname="PerigeeNoNameServer",alertstate="firing"}', eval_time: 7m, exp_samples: []}

  - name: PerigeeBrokerDown
    interval: 1m
    input_series:
      - {series: 'perigeemq_nameserver_broker_down{broker="sick"}', values: 1+0x40}
      - {series: 'perigeemq_nameserver_broker_down{broker="well"}', values: 1 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeBrokerDown",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeBrokerDown",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeBrokerDown",alertstate="firing",severity="critical",broker="sick"}', value: 1}

  - name: PerigeeNoLeader
    interval: 1m
    input_series:
      - {series: 'perigeemq_leader{broker_cluster="shop",broker="sick",replica="n0"}', values: 0+0x40}
      - {series: 'perigeemq_leader{broker_cluster="shop",broker="well",replica="n0"}', values: 0+0x40}
      - {series: 'perigeemq_leader{broker_cluster="shop",broker="well",replica="n1"}', values: 1+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeNoLeader",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeNoLeader",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeNoLeader",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeRequestsRefused
    interval: 1m
    input_series:
      - {series: 'perigeemq_refusals_total{broker_cluster="shop",broker="sick",replica="n0",cause="disk full"}', values: 0+5x40}
      - {series: 'perigeemq_refusals_total{broker_cluster="shop",broker="well",replica="n0",cause="disk full"}', values: 7+0x40}
      - {series: 'perigeemq_refusals_total{broker_cluster="shop",broker="sick",replica="n0",cause="invalid"}', values: 0+5x40}
      - {series: 'perigeemq_refusals_total{broker_cluster="shop",broker="well",replica="n0",cause="invalid"}', values: 0+5x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeRequestsRefused",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeRequestsRefused",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeRequestsRefused",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick",cause="disk full"}', value: 1}

  - name: PerigeeUnregistered
    interval: 1m
    input_series:
      - {series: 'perigeemq_unregistered_nameservers{broker_cluster="shop",broker="sick",replica="n0"}', values: 1+0x40}
      - {series: 'perigeemq_unregistered_nameservers{broker_cluster="shop",broker="well",replica="n0"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeUnregistered",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeUnregistered",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeUnregistered",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeReplicaFailed
    interval: 1m
    input_series:
      - {series: 'perigeemq_replica_failed{broker_cluster="shop",broker="sick",replica="n0"}', values: 1+0x40}
      - {series: 'perigeemq_replica_failed{broker_cluster="shop",broker="well",replica="n0"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeReplicaFailed",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeReplicaFailed",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeReplicaFailed",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeReplicaNotReady
    interval: 1m
    input_series:
      - {series: 'perigeemq_ready{broker_cluster="shop",broker="sick",replica="n0"}', values: 0+0x40}
      - {series: 'perigeemq_ready{broker_cluster="shop",broker="well",replica="n0"}', values: 0+0x4 1+0x35}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeReplicaNotReady",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeReplicaNotReady",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeReplicaNotReady",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeReplicaOutOfSync
    interval: 1m
    input_series:
      - {series: 'perigeemq_voters{broker_cluster="shop",broker="sick",replica="n0"}', values: 3+0x40}
      - {series: 'perigeemq_voters{broker_cluster="shop",broker="well",replica="n0"}', values: 3+0x40}
      - {series: 'perigeemq_voters_in_sync{broker_cluster="shop",broker="sick",replica="n0"}', values: 2+0x40}
      - {series: 'perigeemq_voters_in_sync{broker_cluster="shop",broker="well",replica="n0"}', values: 3+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeReplicaOutOfSync",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeReplicaOutOfSync",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeReplicaOutOfSync",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeReplicaInDoubt
    interval: 1m
    input_series:
      - {series: 'perigeemq_replica_in_doubt{broker_cluster="shop",broker="sick",replica="n0"}', values: 1+0x40}
      - {series: 'perigeemq_replica_in_doubt{broker_cluster="shop",broker="well",replica="n0"}', values: 1+0x4 0+0x35}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeReplicaInDoubt",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeReplicaInDoubt",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeReplicaInDoubt",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeLeaderFlapping
    interval: 1m
    input_series:
      - {series: 'perigeemq_leader_changes_total{broker_cluster="shop",broker="sick",replica="n0"}', values: 0+6x40}
      - {series: 'perigeemq_leader_changes_total{broker_cluster="shop",broker="well",replica="n0"}', values: 0 1 2 3+0x37}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeLeaderFlapping",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeLeaderFlapping",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeLeaderFlapping",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeSlowCommits
    interval: 1m
    input_series:
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="sick",replica="n0",le="0.25"}', values: 0+90x40}
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="well",replica="n0",le="0.25"}', values: 0+100x40}
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="sick",replica="n0",le="5"}', values: 0+100x40}
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="well",replica="n0",le="5"}', values: 0+100x40}
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="sick",replica="n0",le="+Inf"}', values: 0+100x40}
      - {series: 'perigeemq_commit_duration_seconds_bucket{broker_cluster="shop",broker="well",replica="n0",le="+Inf"}', values: 0+100x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeSlowCommits",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeSlowCommits",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeSlowCommits",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeDiskFilling
    interval: 1m
    input_series:
      - {series: 'perigeemq_disk_free_bytes{broker_cluster="shop",broker="sick",replica="n0"}', values: 12+0x40}
      - {series: 'perigeemq_disk_free_bytes{broker_cluster="shop",broker="well",replica="n0"}', values: 15+0x40}
      - {series: 'perigeemq_disk_size_bytes{broker_cluster="shop",broker="sick",replica="n0"}', values: 100+0x40}
      - {series: 'perigeemq_disk_size_bytes{broker_cluster="shop",broker="well",replica="n0"}', values: 100+0x40}
      - {series: 'perigeemq_disk_limit_ratio{broker_cluster="shop",broker="sick",replica="n0"}', values: 0.9+0x40}
      - {series: 'perigeemq_disk_limit_ratio{broker_cluster="shop",broker="well",replica="n0"}', values: 0.9+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeDiskFilling",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeDiskFilling",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeDiskFilling",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeOutOfSpace
    interval: 1m
    input_series:
      - {series: 'perigeemq_out_of_space{broker_cluster="shop",broker="sick",replica="n0"}', values: 1+0x40}
      - {series: 'perigeemq_out_of_space{broker_cluster="shop",broker="well",replica="n0"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeOutOfSpace",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeOutOfSpace",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeOutOfSpace",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeLogDamaged
    interval: 1m
    input_series:
      - {series: 'perigeemq_log_damaged{broker_cluster="shop",broker="sick",replica="n0"}', values: 1+0x40}
      - {series: 'perigeemq_log_damaged{broker_cluster="shop",broker="well",replica="n0"}', values: 1 0+0x39}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeLogDamaged",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeLogDamaged",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeLogDamaged",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick",replica="n0"}', value: 1}

  - name: PerigeeParkedNearLimit
    interval: 1m
    input_series:
      - {series: 'perigeemq_parked_bytes{broker_cluster="shop",broker="sick",replica="n0"}', values: 81+0x40}
      - {series: 'perigeemq_parked_bytes{broker_cluster="shop",broker="well",replica="n0"}', values: 79+0x40}
      - {series: 'perigeemq_parked_limit_bytes{broker_cluster="shop",broker="sick",replica="n0"}', values: 100+0x40}
      - {series: 'perigeemq_parked_limit_bytes{broker_cluster="shop",broker="well",replica="n0"}', values: 100+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeParkedNearLimit",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeParkedNearLimit",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeParkedNearLimit",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeConsumerLagging
    interval: 1m
    input_series:
      - {series: 'perigeemq_consumer_lag_seconds{broker_cluster="shop",broker="sick",replica="n0",group="billing",topic="orders"}', values: 301+0x40}
      - {series: 'perigeemq_consumer_lag_seconds{broker_cluster="shop",broker="well",replica="n0",group="billing",topic="orders"}', values: 0+0x40}
      - {series: 'perigeemq_consumer_lag_seconds{broker_cluster="shop",broker="sick",replica="n0",group="audit",topic="orders"}', values: 299+0x40}
      - {series: 'perigeemq_consumer_lag_seconds{broker_cluster="shop",broker="well",replica="n0",group="audit",topic="orders"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeConsumerLagging",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeConsumerLagging",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeConsumerLagging",alertstate="firing",severity="warning",broker_cluster="shop",group="billing",topic="orders"}', value: 1}

  - name: PerigeeConsumerStuck
    interval: 1m
    input_series:
      - {series: 'perigeemq_consumer_stuck_seconds{broker_cluster="shop",broker="sick",replica="n0",group="billing",topic="orders"}', values: 301+0x40}
      - {series: 'perigeemq_consumer_stuck_seconds{broker_cluster="shop",broker="well",replica="n0",group="billing",topic="orders"}', values: 299+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeConsumerStuck",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeConsumerStuck",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeConsumerStuck",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick",group="billing",topic="orders"}', value: 1}

  - name: PerigeeMessagesExpiredUnread
    interval: 1m
    input_series:
      - {series: 'perigeemq_consumer_expiry_age_seconds{broker_cluster="shop",broker="sick",replica="n0",group="billing",topic="orders"}', values: 0+60x40}
      - {series: 'perigeemq_consumer_expiry_age_seconds{broker_cluster="shop",broker="well",replica="n0",group="billing",topic="orders"}', values: 3600+60x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeMessagesExpiredUnread",alertstate="firing"}', eval_time: 0m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeMessagesExpiredUnread",alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeMessagesExpiredUnread",alertstate="firing",severity="critical",broker_cluster="shop",broker="sick",group="billing",topic="orders"}', value: 1}

  - name: PerigeeDeadLetters
    interval: 1m
    input_series:
      - {series: 'perigeemq_consumer_dead_letters{broker_cluster="shop",broker="sick",replica="n0",group="billing"}', values: 2+0x40}
      - {series: 'perigeemq_consumer_dead_letters{broker_cluster="shop",broker="well",replica="n0",group="billing"}', values: 0+0x40}
      - {series: 'perigeemq_consumer_dead_letters{broker_cluster="shop",broker="sick",replica="n0",group="audit"}', values: 2+0x9 0+0x30}
      - {series: 'perigeemq_consumer_dead_letters{broker_cluster="shop",broker="well",replica="n0",group="audit"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeDeadLetters",alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeDeadLetters",alertstate="firing"}
        eval_time: 18m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeDeadLetters",alertstate="firing",severity="warning",broker_cluster="shop",group="billing"}', value: 1}

  - name: PerigeeSubscriptionConflict
    interval: 1m
    input_series:
      - {series: 'perigeemq_consumer_conflicts{broker_cluster="shop",broker="sick",replica="n0",group="billing"}', values: 1+0x40}
      - {series: 'perigeemq_consumer_conflicts{broker_cluster="shop",broker="well",replica="n0",group="billing"}', values: 0+0x40}
      - {series: 'perigeemq_consumer_conflicts{broker_cluster="shop",broker="sick",replica="n0",group="audit"}', values: 1+0x4 0+0x35}
      - {series: 'perigeemq_consumer_conflicts{broker_cluster="shop",broker="well",replica="n0",group="audit"}', values: 0+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeSubscriptionConflict",alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeSubscriptionConflict",alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeSubscriptionConflict",alertstate="firing",severity="warning",broker_cluster="shop",group="billing"}', value: 1}

  - name: PerigeeTransactionsPending
    interval: 1m
    input_series:
      - {series: 'perigeemq_oldest_half_age_seconds{broker_cluster="shop",broker="sick",replica="n0",state="pending"}', values: 601+0x40}
      - {series: 'perigeemq_oldest_half_age_seconds{broker_cluster="shop",broker="well",replica="n0",state="pending"}', values: 599+0x40}
      - {series: 'perigeemq_oldest_half_age_seconds{broker_cluster="shop",broker="sick",replica="n0",state="exhausted"}', values: 0+0x40}
      - {series: 'perigeemq_oldest_half_age_seconds{broker_cluster="shop",broker="well",replica="n0",state="exhausted"}', values: 9000+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeTransactionsPending",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeTransactionsPending",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeTransactionsPending",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeTransactionsExhausted
    interval: 1m
    input_series:
      - {series: 'perigeemq_halves{broker_cluster="shop",broker="sick",replica="n0",state="exhausted"}', values: 1+0x40}
      - {series: 'perigeemq_halves{broker_cluster="shop",broker="well",replica="n0",state="exhausted"}', values: 0+0x40}
      - {series: 'perigeemq_halves{broker_cluster="shop",broker="sick",replica="n0",state="pending"}', values: 5+0x40}
      - {series: 'perigeemq_halves{broker_cluster="shop",broker="well",replica="n0",state="pending"}', values: 5+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeTransactionsExhausted",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeTransactionsExhausted",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeTransactionsExhausted",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeTimersOverdue
    interval: 1m
    input_series:
      - {series: 'perigeemq_timer_overdue_seconds{broker_cluster="shop",broker="sick",replica="n0"}', values: 31+0x40}
      - {series: 'perigeemq_timer_overdue_seconds{broker_cluster="shop",broker="well",replica="n0"}', values: 1+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeTimersOverdue",alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeTimersOverdue",alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeTimersOverdue",alertstate="firing",severity="warning",broker_cluster="shop",broker="sick"}', value: 1}

  - name: PerigeeAccessDenied
    interval: 1m
    input_series:
      - {series: 'perigeemq_access_denials_total{job="perigeemq-broker",instance="sick"}', values: 0+1x40}
      - {series: 'perigeemq_access_denials_total{job="perigeemq-broker",instance="well"}', values: 0 9+0x39}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeAccessDenied",alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeAccessDenied",alertstate="firing"}
        eval_time: 18m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeAccessDenied",alertstate="firing",severity="info",job="perigeemq-broker",instance="sick"}', value: 1}

  - name: PerigeeUnservedRequests
    interval: 1m
    input_series:
      - {series: 'perigeemq_unserved_requests_total{job="perigeemq-broker",code="200050"}', values: 0+1x40}
      - {series: 'perigeemq_unserved_requests_total{job="perigeemq-broker",code="400"}', values: 3+0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="PerigeeUnservedRequests",alertstate="firing"}', eval_time: 14m, exp_samples: []}
      - expr: ALERTS{alertname="PerigeeUnservedRequests",alertstate="firing"}
        eval_time: 18m
        exp_samples:
          - {labels: 'ALERTS{alertname="PerigeeUnservedRequests",alertstate="firing",severity="info",job="perigeemq-broker",code="200050"}', value: 1}
