# Alerts for PerigeeMQ. They expect jobs named as in prometheus.yml, and each runbook is a page of the manual.
# The thresholds suit traffic that someone waits for; raise them for groups that work in batches.
groups:
  - name: perigeemq-availability
    rules:
      - alert: PerigeeServerDown
        expr: up{job=~"perigeemq.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} ({{ $labels.job }}) cannot be scraped'
          description: Start it, and read its log. If it runs, check `metricsPort`, the token and TLS.
          runbook: docs/monitoring.md#who-may-read-it

      - alert: PerigeeNoNameServer
        expr: max(up{job=~"perigeemq.*nameserver"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No NameServer answers
          description: Start one. Until then running clients keep their routes, and new ones cannot start.
          runbook: docs/networking.md

      - alert: PerigeeBrokerDown
        expr: max by (broker) (perigeemq_nameserver_broker_down) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Broker {{ $labels.broker }} has no replica left
          description: Start its replicas. If it is gone for good, run `mqadmin cluster forget`.
          runbook: docs/replication.md#what-a-group-survives

      - alert: PerigeeNoLeader
        expr: max by (broker_cluster, broker) (perigeemq_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Broker {{ $labels.broker }} has no leader
          description: Bring back a majority of its replicas; `mqadmin replica ls` shows who is missing.
          runbook: docs/replication.md#what-a-group-survives

      - alert: PerigeeRequestsRefused
        expr: sum by (broker_cluster, broker, cause) (rate(perigeemq_refusals_total{cause=~"disk full|too few replicas|no majority|quota exceeded|busy|store failed|corrupt"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Broker {{ $labels.broker }} refuses requests ({{ $labels.cause }})
          description: Run `mqadmin doctor`. The clients' errors name the cure too.
          runbook: docs/operations.md#finding-the-cause

      - alert: PerigeeUnregistered
        expr: perigeemq_unregistered_nameservers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} cannot register with every NameServer
          description: Its log says why. Check `namesrvAddr` and the cluster secret.
          runbook: docs/tls.md

  - name: perigeemq-replicas
    rules:
      - alert: PerigeeReplicaFailed
        expr: perigeemq_replica_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} has stopped writing
          description: Its log says why. Mend the cause, and restart it.
          runbook: docs/storage.md#recovery

      - alert: PerigeeReplicaNotReady
        expr: perigeemq_ready{replica!=""} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} is not ready
          description: Its `/readyz` says why. Stop no other replica of the group meanwhile.
          runbook: docs/monitoring.md#health

      - alert: PerigeeReplicaOutOfSync
        expr: max by (broker_cluster, broker) (perigeemq_voters - perigeemq_voters_in_sync) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} has a voter that is down or behind
          description: Find it with `mqadmin replica ls`, and start or replace it.
          runbook: docs/replication.md#changing-members

      - alert: PerigeeReplicaInDoubt
        expr: perigeemq_replica_in_doubt == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} is in doubt, and has no vote
          description: Let it reach a leader, or every other voter.
          runbook: docs/replication.md#doubt

      - alert: PerigeeLeaderFlapping
        expr: max by (broker_cluster, broker) (increase(perigeemq_leader_changes_total[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} keeps changing its leader
          description: Look for a slow disk, a starved CPU or a bad link, or raise `raftElectionTimeout`.
          runbook: docs/replication.md#failover

      - alert: PerigeeSlowCommits
        expr: histogram_quantile(0.99, sum by (broker_cluster, broker, le) (rate(perigeemq_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} is slow to commit
          description: Compare the sync times of its replicas, and check the links between them.
          runbook: docs/storage.md#flush-modes

  - name: perigeemq-storage
    rules:
      - alert: PerigeeDiskFilling
        expr: 1 - perigeemq_disk_free_bytes / perigeemq_disk_size_bytes > perigeemq_disk_limit_ratio - 0.03
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} will soon refuse sends for lack of space
          description: Let the groups that hold the oldest file catch up, or add space.
          runbook: docs/operations.md#a-full-disk

      - alert: PerigeeOutOfSpace
        expr: perigeemq_out_of_space == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} has no room for new messages
          description: '`mqadmin doctor` names the groups that hold the log. Sends resume unaided once there is room.'
          runbook: docs/operations.md#a-full-disk

      - alert: PerigeeLogDamaged
        expr: perigeemq_log_damaged == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.replica }} of {{ $labels.broker }} has damage in its log that no other replica has repaired
          description: Check the disk. In a group bring the other replicas back; on a lone broker run `mqadmin store repair`.
          runbook: docs/backup.md#repairing

      - alert: PerigeeParkedNearLimit
        expr: max by (broker_cluster, broker) (perigeemq_parked_bytes / perigeemq_parked_limit_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} will soon refuse timers, retries and transactions
          description: Raise `maxParkedBytes`, or cancel what is not needed.
          runbook: docs/settings.md#changing-a-setting-at-run-time

  - name: perigeemq-consumers
    rules:
      - alert: PerigeeConsumerLagging
        expr: max by (broker_cluster, group, topic) (perigeemq_consumer_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}
          description: '`mqadmin group info` tells whether it is draining. Start or add members, or remove a group that nobody uses.'
          runbook: docs/operations.md#lag

      - alert: PerigeeConsumerStuck
        expr: max by (broker_cluster, broker, group, topic) (perigeemq_consumer_stuck_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} is online but stuck at one message of {{ $labels.topic }}
          description: Mend the handler, or pass the message with `mqadmin group skip`.
          runbook: docs/consuming.md#order

      - alert: PerigeeMessagesExpiredUnread
        expr: min by (broker_cluster, broker, group, topic) (perigeemq_consumer_expiry_age_seconds) < 3600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Group {{ $labels.group }} has lost unread messages of {{ $labels.topic }} to retention
          description: Raise `fileReservedTime` before more go, and let the group catch up.
          runbook: docs/architecture.md#retention

      - alert: PerigeeDeadLetters
        expr: sum by (broker_cluster, group) (perigeemq_consumer_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} has {{ $value }} dead letters
          description: Read them with `mqadmin dlq ls`, then redrive or purge them.
          runbook: docs/consuming.md#dead-letters

      - alert: PerigeeSubscriptionConflict
        expr: max by (broker_cluster, group) (perigeemq_consumer_conflicts) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The members of group {{ $labels.group }} disagree
          description: '`mqadmin group info` says how. Give them one subscription, and each its own client id.'
          runbook: docs/consuming.md#groups

  - name: perigeemq-parked
    rules:
      - alert: PerigeeTransactionsPending
        expr: max by (broker_cluster, broker) (perigeemq_oldest_half_age_seconds{state="pending"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} has a transaction that is undecided after {{ $value | humanizeDuration }}
          description: Find its producer group with `mqadmin tx ls`, and start a producer that answers check-backs.
          runbook: docs/transactions.md#stuck-halves

      - alert: PerigeeTransactionsExhausted
        expr: max by (broker_cluster, broker) (perigeemq_halves{state="exhausted"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} has {{ $value }} transactions whose check-backs are spent
          description: Decide them with `mqadmin tx commit` or `tx rollback`, or ask again with `tx resume`.
          runbook: docs/transactions.md#stuck-halves

      - alert: PerigeeTimersOverdue
        expr: max by (broker_cluster, broker) (perigeemq_timer_overdue_seconds) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Broker {{ $labels.broker }} delivers timers {{ $value | humanizeDuration }} late
          description: A burst passes by itself. Otherwise look for a full or slow disk with `mqadmin doctor`.
          runbook: docs/operations.md#finding-the-cause

  - name: perigeemq-clients
    rules:
      - alert: PerigeeAccessDenied
        expr: sum by (job, instance) (rate(perigeemq_access_denials_total[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.instance }} keeps denying requests'
          description: Its log names the client. Mend its keys or the rules.
          runbook: docs/security.md#refusals

      - alert: PerigeeUnservedRequests
        expr: sum by (job, code) (rate(perigeemq_unserved_requests_total[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A client keeps sending request {{ $labels.code }}, which is not served
          description: The server's log names the client, which needs a feature that is not here.
          runbook: docs/compatibility.md
