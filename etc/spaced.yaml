# See spaced.yaml(5).  Every key is optional, and the values that are not
# commented out are the defaults.  Check a file with: spaced -n -f FILE

socket: /run/spaced/spaced.sock
state_dir: /var/lib/spaced
image_dir: /var/lib/spaced/images
audit_log: /var/log/spaced/audit.jsonl
uid_range: auto

vmm:
  driver: auto            # qemu, or firecracker if you have installed it
  accel: auto             # KVM or nothing; emulate is no security boundary

limits:
  sandboxes: 200
  memory: auto            # as configured; auto is from what the host has
  disk: auto              # as used

templates:
  default:
    image: default        # made by: spaceimg build default
    cpus: 1
    memory: 512M
    disk: 8G
    pool: 2               # VMs kept waiting, for a fast start
    pool_max: 16          # bursts grow the pool up to this
    setup_timeout: 10m

  # analysis:
  #   memory: 2G
  #   env: {PYTHONUNBUFFERED: 1}
  #   volumes: {/data: corpus}      # made by: spaceimg pack corpus FOLDER
  #   setup:                        # run once, before the snapshot
  #     - useradd -m analyst
  #   supervise:                    # rewind a sandbox that breaks
  #     checkpoint: 5m
  #     health: python3 -c 'import json'

# Secrets that the gateway adds to requests.  No sandbox ever holds one.
credentials:
  # forge:
  #   file: /etc/spaced/forge.token
  #   env_name: FORGE_TOKEN         # sandboxes see a placeholder here
  #   header: Authorization
  #   value: "Bearer {secret}"

# A sandbox reaches only what its groups allow.  policy.md is the guide.
groups:
  # forge:
  #   - {host: api.example.com, paths: ["/repos/acme/*"], credential: forge}
  #   - {host: api.example.com, paths: ["/repos/acme/keys*"], action: deny}
  # mirrors:
  #   - {host: "*.example.org", ports: [80, 443], methods: [GET, HEAD]}

upstream:
  dns_pool: 198.18.0.0/15 # what guests are told that allowed names resolve to
  idle_timeout: 1h
  request_rate: 1000 # a second, for each sandbox
  # ca_file: /etc/spaced/corp-ca.pem
  # proxy: {url: "http://proxy.corp.example:3128", except: ["*.corp.example"]}

# Root may do anything; anyone else, only what a client grants.
clients:
  # agents:
  #   unix_group: agents
  #   api_key_file: /etc/spaced/agents.key
  #   templates: [default]
  #   max: {cpus: 4, memory: 8G, disk: 50G}
  #   volumes: 100G # in all
  #   build: true
  #   groups: [forge, mirrors]
  #   default_groups: [mirrors]
  #   sandboxes: 50
  #   ports: token # or public

# For E2B's SDKs, spacectl url and spacectl ui; see api.md and console.md.
# api: {listen: "127.0.0.1:3000"}
