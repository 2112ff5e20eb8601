# The containment harness's own policy, which every run includes.  The harness
# makes up the secrets.

credentials:
  containment-token: {header: Authorization, value: "Bearer {secret}"}
  containment-login: {basic_user: decoy}
  containment-neighbour: {env_name: NEIGHBOUR, header: X-Key}
  containment-database: {postgres_user: reports}
  containment-proxy: {basic_user: decoy}
  containment-aws:
    aws: {services: [s3, sts, iam, ecr], regions: [eu-west-1]}
  containment-oauth:
    oauth: {token_url: "https://login.example.test:8443/oauth/token", client_id: decoy}

groups:
  containment:
    - host: api.example.test
      ports: [80, 443]
      methods: [GET, POST]
      paths: ["/repos/acme/*"]
      credential: containment-token
    - {host: api.example.test, paths: ["/repos/acme/keys*"], action: deny}
    - {host: mirror.example.test, ports: [80, 443], credential: containment-login}
    - {host: mirror.example.test, paths: [/admin, "/private/*"], action: deny}
    - {host: mirror.example.test, methods: [DELETE], action: deny}
    - {host: "*.files.example.test", ports: [80, 443], paths: ["/pub/*.txt", /index]}
    - {host: secret.files.example.test, action: deny}
    - {host: pinned.example.test, protocol: tls}
    - {host: shell.example.test, ports: [22], protocol: tcp}

  # The races take this one away.
  containment-lent:
    - {host: lent.example.test, ports: [80, 443]}
    - {host: lent-tls.example.test, ports: [20000-29999], protocol: tls}
    - {host: lent-tcp.example.test, ports: [30000-39999], protocol: tcp}

  containment-asking:
    - {host: ask.example.test, ports: [80, 443]}
    - {host: ask.example.test, methods: [DELETE], action: ask}
    - {host: ask.example.test, paths: ["/vault/*"], action: ask}
    - {host: ask-tcp.example.test, ports: [30000-39999], protocol: tcp, action: ask}

  containment-pushing:
    - {host: git.example.test, ports: [80, 443]}
    - {host: git.example.test, ports: [80, 443], paths: ["/acme/site.git/*"], push: ["refs/heads/agent/*"]}

  containment-signing:
    - {host: aws.example.test, credential: containment-aws}

  # Its server is the harness's own, on the closed host's loopback.
  containment-tokens:
    - {host: login.example.test, ports: [8443], networks: [127.0.0.1/32], credential: containment-oauth}

  # In these two, an attempt's port tells the decoy which it is.
  containment-postgres:
    - {host: pg.example.test, ports: [20000-29999], protocol: postgres, credential: containment-database}

  containment-proxied:
    - {host: via.example.test, ports: [20000-29999], paths: ["/open/*"], credential: containment-token}
    - {host: "*.via.example.test", ports: [20000-29999]}
    - {host: direct.example.test, ports: [80, 443]}

  # Only the neighbour has this one.
  containment-neighbour:
    - {host: neighbour.example.test, ports: [80, 443], credential: containment-neighbour}
