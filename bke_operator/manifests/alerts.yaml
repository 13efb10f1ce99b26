groups:
  - name: bke-operator
    rules:
      - alert: BkeOperatorHasNoLeader
        expr: absent(bke_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica reconciles, so no worker joins or leaves.
          description: See `kubectl -n bke-system get pods,leases`.

      - alert: BkeClusterLost
        expr: max by (namespace, cluster) (bke_cluster_connected) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The operator cannot use {{ $labels.cluster }}, so no worker is repaired there."
          description: The BKECluster's condition WorkersCanJoin has the cause and the remedy.

      - alert: BkeClusterTokenExpiring
        # A token is renewed at half of its life, so one in its last quarter has missed that.
        expr: >-
          max by (namespace, cluster) (bke_cluster_token_expiry_timestamp_seconds) - time()
          < clamp_max(max by (namespace, cluster) (bke_cluster_token_lifetime_seconds) / 4, 21 * 86400)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The token for {{ $labels.cluster }} has not been renewed, and is running out."
          description: Run `bke-operator connect {{ $labels.cluster }} -n {{ $labels.namespace }}` again.

      - alert: BkeNodesFailed
        expr: max by (namespace, cluster, state) (bke_nodes{state=~".+Failed"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} are {{ $labels.state }}."
          description: "`bke-operator status -n {{ $labels.namespace }}` shows the causes."

      - alert: BkeNodesNotReady
        expr: max by (namespace, cluster) (bke_nodes{state="NotReady"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.cluster }} have joined and are not Ready."
          description: Look at their kubelets, and at the cluster's network plug-in.

      - alert: BkeNodesStuck
        expr: >-
          max by (namespace, cluster, node, state)
          (bke_node_state{state=~"Initializing|BootStrapping|Upgrading|Updating|Rebooting|Patching|Deleting"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.cluster }} has been {{ $labels.state }} for an hour."
          description: "`bke-operator status -n {{ $labels.namespace }}` shows what it waits for."

      - alert: BkeNodeFenced
        expr: max by (namespace, cluster, node) (bke_node_fenced) == 1
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} was fenced, and its host has not come back."
          description: Look at its console and its power. Its Pods run elsewhere.

      - alert: BkePowerControlLost
        expr: max by (namespace, cluster, node) (bke_node_power_control) == 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The BMC of {{ $labels.node }} cannot be used, so it could not be fenced."
          description: The BKENode's condition PowerControl says why.

      - alert: BkeRolloutHeld
        expr: >-
          max by (namespace, cluster, operation, reason)
          (bke_rollout_waiting{reason!~"WaitingFor(Turn|Window|Canary)"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.operation }} in {{ $labels.cluster }} is held: {{ $labels.reason }}."
          description: The BKECluster's condition DisruptionAllowed has the way out.

      - alert: BkeSecurityPatchesWaiting
        expr: count by (namespace, cluster) (bke_node_security_patches_waiting > 0)
        for: 7d
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} hosts of {{ $labels.cluster }} lack security updates."
          description: Run `bke-operator patch`, or set the BKECluster's patchPolicy.

      - alert: BkeHostKeyChanged
        # The second half catches the first failure, before which the series does not exist.
        expr: >-
          increase(bke_failures_total{reason="HostKeyMismatch"}[15m]) > 0
          or (bke_failures_total{reason="HostKeyMismatch"} > 0
          unless bke_failures_total{reason="HostKeyMismatch"} offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A host showed another SSH key than the pinned one.
          description: It was installed anew, or something else answers at its address.

      - alert: BkeAdmissionSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (webhook, le) (rate(bke_admission_duration_seconds_bucket[10m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.webhook }} takes over 2 s. The API server gives up after 15 s."
          description: Look at the operator's CPU, and at the API server's latency.

      - alert: BkeQueueBacklog
        expr: min_over_time(bke_queue_depth[15m]) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 100 objects keep waiting in the queue {{ $labels.queue }}."
          description: Look at the operator's CPU, and at the API server's latency.
