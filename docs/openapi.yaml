openapi: 3.0.3
info:
  title: spaced
  version: "1"
  description: >-
    E2B's API as spaced serves it, with routes for rollback and groups. api.md is the guide.
    A field or parameter that is not listed gets 501, unless it is null, or is false or empty
    and is not about egress or memory.
    A token names its sandbox, with which any E2b-Sandbox-Id must agree.
    Any request with the Host PORT-ID.DOMAIN, or with E2b-Sandbox-Id and E2b-Sandbox-Port, goes to that
    port of the sandbox instead, unless the port is 49983 or 49999; see ports.md.
    Times in requests are seconds. Routes under /process.Process and /filesystem.Filesystem
    speak the Connect protocol in JSON. In application/connect+json, each message is in a frame:
    a flag byte, a 4-byte big-endian length and the JSON. The last frame of an answer has
    flag 2, and is {} or {"error": {"code", "message"}}.
servers: [{url: "http://127.0.0.1:3000"}]
security: [{key: []}]

components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-API-Key}
    token: {type: apiKey, in: header, name: X-Access-Token}
    trafficToken: {type: apiKey, in: header, name: E2B-Traffic-Access-Token}
    session: {type: apiKey, in: header, name: X-Session}
    volumeToken: {type: http, scheme: bearer}
    signature:
      type: apiKey
      in: query
      name: signature
      description: v1_ and the base64 SHA-256 of path:read|write:username:token[:expiration]

  parameters:
    id: {name: id, in: path, required: true, schema: &string {type: string}}
    order: {name: order, in: query, schema: {type: string, enum: [desc, asc], default: desc}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
    nextToken: {name: nextToken, in: query, schema: *string, description: The last X-Next-Token}
    metadata: {name: metadata, in: query, schema: *string, description: "key=value&..., escaped"}
    user:
      name: Authorization
      in: header
      schema: *string
      description: Basic, with the guest's user and no password
    timeout:
      name: Connect-Timeout-Ms
      in: header
      schema: &integer {type: integer, minimum: 0}
      description: On Start it also kills the command, and all that it started
    keepalive: {name: Keepalive-Ping-Interval, in: header, schema: {type: integer, default: 90}}

  schemas:
    Listed:
      type: object
      properties:
        sandboxID: *string
        templateID: *string
        clientID: *string
        envdVersion: *string
        state: {type: string, enum: [running, paused]}
        startedAt: &time {type: string, format: date-time}
        endAt: {type: string, format: date-time, description: In the year 2999 if there is no end}
        cpuCount: *integer
        memoryMB: *integer
        diskSizeMB: *integer
        metadata: &map {type: object, additionalProperties: *string}
        groups: &strings {type: array, items: *string}
        volumeMounts: {type: array, items: {type: object, properties: {name: *string, path: *string}}}
        pausedRetentionSeconds: {type: integer, nullable: true, description: Always null}
        expiresAt: {type: string, nullable: true, description: Always null}
    Sandbox:
      allOf:
        - $ref: "#/components/schemas/Listed"
        - type: object
          properties:
            envdAccessToken: *string
            history: {type: boolean}
            noWrites: {type: boolean}
            writes: &writes
              type: array
              description: >-
                Requests that may have changed something outside. A sandbox has them in the
                answer to a rollback or an undo: those that stay done.
              items:
                type: object
                properties:
                  method: {type: string}
                  host: {type: string}
                  port: {type: integer, nullable: true}
                  path: {type: string, nullable: true}
                  count: {type: integer}
                  time: {type: string, format: date-time}
            sourceID: {type: string, nullable: true, description: Of a fork}
            trafficAccessToken: {type: string, description: For its ports and /contexts}
            domain: {type: string, description: "api.domain, or else one that never resolves"}
            network:
              type: object
              properties:
                allowPublicTraffic: {type: boolean}
                allowOut: {type: array, items: {type: string}}
                denyOut: {type: array, items: {type: string}}
                rules: {type: object, description: 'As given, with each value as ***'}
            allowInternetAccess: {type: boolean, description: Whether it has a group}
            lifecycle:
              type: object
              properties:
                onTimeout: {type: string, enum: [kill, pause]}
                autoResume: &boolean {type: boolean}
    Snapshot: {type: object, properties: {snapshotID: *string, names: *strings}}
    Step:
      type: object
      properties:
        step: *integer
        time: *time
        kind: {type: string, enum: [exec, cp, file, interpret, rollback, undo, promote]}
        command: *string
        status: {type: integer, nullable: true}
        snapshot: {type: string, nullable: true, description: The checkpoint before it}
        error: {type: string, nullable: true, description: Why it has none}
        writes: *writes
    Groups: {type: object, required: [groups], properties: {groups: *strings}}
    Selector: {type: object, properties: {pid: *integer, tag: *string}}
    Input:
      type: object
      properties: {stdin: &bytes {type: string, format: byte}, pty: *bytes}
    Terminal:
      type: object
      properties: {size: {type: object, properties: {cols: *integer, rows: *integer}}}
    Command:
      type: object
      required: [cmd]
      properties: {cmd: *string, args: *strings, envs: *map, cwd: *string}
    Entry:
      type: object
      properties:
        name: *string
        path: *string
        type: {type: string, enum: [FILE_TYPE_FILE, FILE_TYPE_DIRECTORY, FILE_TYPE_SYMLINK]}
        size: *string
        mode: *integer
        permissions: *string
        owner: *string
        group: *string
        modifiedTime: *time
        isSymlink: *boolean
        symlinkTarget: *string
        metadata: *map
    Change:
      type: object
      properties:
        name: *string
        type: {type: string, pattern: "^EVENT_TYPE_(CREATE|WRITE|REMOVE|RENAME|CHMOD)$"}
        entry: &entry {$ref: "#/components/schemas/Entry"}
    Watch:
      type: object
      properties:
        path: *string
        recursive: *boolean
        includeEntry: *boolean
        allowNetworkMounts: *boolean
    Context: {type: object, properties: {id: *string, language: *string, cwd: *string}}

  requestBodies:
    Create:
      required: true
      content:
        application/json:
          schema:
            type: object
            required: [templateID]
            properties:
              templateID: {type: string, description: A template or a snapshot}
              timeout: {type: integer, description: "By default 300, or 15 without /v2"}
              metadata: *map
              envVars: *map
              secure: {type: boolean, description: There is a token either way}
              autoPause: *boolean
              autoPauseMemory: &memory {type: boolean, description: False keeps only the disk}
              cpuCount: *integer
              memoryMB: *integer
              diskSizeMB: *integer
              volumeMounts:
                type: array
                maxItems: 8
                items:
                  type: object
                  required: [name, path]
                  properties: {name: *string, path: *string, readOnly: *boolean}
              autoResume: {type: object, properties: {enabled: *boolean}}
              allow_internet_access: *boolean
              groups: *strings
              history: {type: boolean, description: By default as its template says}
              noWrites: &no-writes {type: boolean, description: Only reads leave it or any copy}
              network:
                type: object
                properties:
                  allowPublicTraffic:
                    type: boolean
                    description: By default, whether the client is granted public ports
                  allowOut: &allow
                    type: array
                    items: {type: string}
                    description: >-
                      group:NAME picks a group. Any other item is an exception to denyOut: a name,
                      *.NAME, *, an address or a network. It allows only what the groups do.
                  denyOut: &deny
                    type: array
                    items: {type: string}
                    description: Addresses and networks. 0.0.0.0/0 is everywhere.
                  rules: &rules
                    type: object
                    description: By exact host, headers to set on its requests. Values are kept sealed.
                    maxProperties: 10
                    additionalProperties:
                      type: array
                      maxItems: 1
                      items:
                        type: object
                        properties:
                          transform:
                            type: object
                            properties:
                              headers: {type: object, additionalProperties: {type: string}}
    Connect:
      content:
        application/json:
          schema:
            type: object
            properties:
              timeout: &timeout {type: integer, minimum: 0, default: 300}
              memory: &warm {type: boolean, description: False restores from the disk alone}
    Path:
      content: {application/json: {schema: {type: object, properties: {path: *string}}}}
    Watcher:
      content: &watcher
        application/json: {schema: {type: object, properties: {watcherId: *string}}}

  responses:
    Error:
      description: >-
        400 malformed, 401 wrong key, token or user, 403 not granted or over a quota,
        404 not found, 408 too slow, 409 a conflict, 413 too large,
        429 too many requests or no room for another sandbox, 501 not supported,
        502 the guest is not running, 507 its disk is full
      content:
        application/json:
          schema:
            type: object
            properties:
              code: {description: "The status, or for Connect its name", oneOf: [*integer, *string]}
              message: *string
    Text: {description: A failure, content: {text/plain: {schema: *string}}}
    Sandbox:
      description: The sandbox
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    Sandboxes:
      description: The client's sandboxes
      headers: &paged {X-Next-Token: {schema: *string, description: Unless this is the last page}}
      content:
        application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Listed"}}}
    Snapshot:
      description: The snapshot, once it is durable
      content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
    Groups:
      description: The groups in force
      content: &groups {application/json: {schema: {$ref: "#/components/schemas/Groups"}}}
    Empty: {description: Done, content: {application/json: {schema: &object {type: object}}}}
    Entry:
      description: What is at the path
      content: {application/json: {schema: {type: object, properties: {entry: *entry}}}}
    Process:
      description: A start, data and keepalives, and an end
      content:
        application/connect+json:
          schema:
            type: object
            properties:
              event:
                type: object
                properties:
                  start: {type: object, properties: {pid: *integer}}
                  data: {type: object, properties: {stdout: *bytes, stderr: *bytes, pty: *bytes}}
                  keepalive: *object
                  end:
                    type: object
                    properties:
                      exitCode: {type: integer, description: -1 for a signal}
                      exited: *boolean
                      status: {type: string, description: Ends in (out of memory) after such a kill}
                      error: *string

paths:
  /v2/sandboxes:
    post: &create
      summary: Create a sandbox
      parameters: [{name: Idempotency-Key, in: header, schema: {type: string, maxLength: 256}}]
      requestBody: {$ref: "#/components/requestBodies/Create"}
      responses:
        "201": &sandbox {$ref: "#/components/responses/Sandbox"}
        default: &error {$ref: "#/components/responses/Error"}
    get:
      summary: List sandboxes
      parameters:
        - &metadata {$ref: "#/components/parameters/metadata"}
        - {name: state, in: query, schema: *string, description: "running, paused or both"}
        - {name: template, in: query, schema: *string}
        - {name: startedAfter, in: query, schema: *time}
        - &order {$ref: "#/components/parameters/order"}
        - &limit {$ref: "#/components/parameters/limit"}
        - &next {$ref: "#/components/parameters/nextToken"}
      responses: &sandboxes {"200": {$ref: "#/components/responses/Sandboxes"}, default: *error}
  /sandboxes:
    post: *create
    get: {summary: List the running sandboxes, parameters: [*metadata], responses: *sandboxes}
  /sandboxes/{id}:
    parameters: &id [{$ref: "#/components/parameters/id"}]
    get: {summary: Show a sandbox, responses: {"200": *sandbox, default: *error}}
    delete: {summary: Kill it, responses: &done {"204": {description: Done}, default: *error}}
  /sandboxes/{id}/timeout:
    parameters: *id
    post:
      summary: Set its end, from now
      requestBody:
        content:
          application/json:
            schema: {type: object, required: [timeout], properties: {timeout: *integer}}
      responses: *done
  /sandboxes/{id}/pause:
    parameters: *id
    post:
      summary: Save it to disk, and keep it until it is killed
      requestBody:
        content: {application/json: {schema: {type: object, properties: {memory: *memory}}}}
      responses: *done
  /v2/sandboxes/{id}/connect:
    parameters: *id
    post: &connect
      summary: Get its token, resume it if it is paused (201), and put off its end
      requestBody: {$ref: "#/components/requestBodies/Connect"}
      responses: {"200": *sandbox, "201": *sandbox, default: *error}
  /sandboxes/{id}/connect:
    parameters: *id
    post: *connect
  /sandboxes/{id}/resume:
    parameters: *id
    post:
      summary: Resume it
      requestBody: {$ref: "#/components/requestBodies/Connect"}
      responses: {"201": *sandbox, default: *error}
  /sandboxes/{id}/metrics:
    parameters: *id
    get:
      summary: What it has used, measured once more if it runs
      parameters:
        - {name: start, in: query, schema: *integer}
        - {name: end, in: query, schema: *integer}
      responses:
        "200":
          description: The samples in that range, oldest first, in bytes
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    timestamp: *time
                    timestampUnix: *integer
                    cpuCount: *integer
                    cpuUsedPct: {type: number}
                    memUsed: *integer
                    memTotal: *integer
                    memCache: *integer
                    diskUsed: *integer
                    diskTotal: *integer
        default: *error
  /sandboxes/metrics:
    get: {summary: "Not supported: ask for each sandbox's", responses: {"501": *error}}
  /v2/sandboxes/{id}/logs:
    parameters: *id
    get:
      summary: Its lines of the audit log
      parameters:
        - {name: cursor, in: query, schema: *integer, description: Milliseconds since 1970}
        - &lines {name: limit, in: query, schema: {type: integer, maximum: 1000, default: 1000}}
        - {name: direction, in: query, schema: {type: string, enum: [forward, backward]}}
        - name: level
          in: query
          description: The least
          schema: &level {type: string, enum: [debug, info, warn, error]}
        - {name: search, in: query, schema: *string, description: A part of the message}
      responses:
        "200":
          description: The entries from the cursor on, in that direction
          content:
            application/json:
              schema:
                type: object
                properties:
                  logs: &logEntries
                    type: array
                    items:
                      type: object
                      properties: {timestamp: *time, level: *level, message: *string, fields: *map}
        default: *error
  /sandboxes/{id}/logs:
    parameters: *id
    get:
      summary: The same, in the older form
      parameters:
        - {name: start, in: query, schema: *integer, description: Milliseconds since 1970}
        - *lines
      responses:
        "200":
          description: The entries, oldest first
          content:
            application/json:
              schema:
                type: object
                properties:
                  logs:
                    type: array
                    items: {type: object, properties: {timestamp: *time, line: *string}}
                  logEntries: *logEntries
        default: *error
  /volumes:
    post:
      summary: Make a volume
      requestBody:
        content:
          application/json:
            schema: {type: object, required: [name], properties: {name: *string, sizeMB: *integer}}
      responses:
        "201": &volumeWithToken
          description: The volume, with the token for its files
          content:
            application/json:
              schema:
                type: object
                properties: {volumeID: *string, name: *string, sizeMB: *integer, token: *string}
        default: *error
    get:
      summary: List the client's volumes on this node
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties: {volumeID: *string, name: *string, sizeMB: *integer}
        default: *error
  /volumes/{id}:
    parameters: *id
    get: {summary: Show a volume, responses: {"200": *volumeWithToken, default: *error}}
    delete: {summary: "Remove it, unless a sandbox has it (409)", responses: *done}
  /volumecontent/{id}/path:
    parameters: &volumePath
      - {$ref: "#/components/parameters/id"}
      - {name: path, in: query, required: true, schema: *string}
    get:
      summary: Describe what is at a path of a volume
      security: &byVolumeToken [{volumeToken: []}]
      responses:
        "200": &volumeEntry
          description: What is at the path
          content:
            application/json:
              schema: &volumeEntrySchema
                type: object
                properties:
                  name: *string
                  path: *string
                  type: {type: string, enum: [file, directory, symlink, unknown]}
                  size: *integer
                  mode: *integer
                  uid: *integer
                  gid: *integer
                  atime: *time
                  mtime: *time
                  ctime: *time
                  target: *string
        default: *error
    patch:
      summary: Change its owner or mode
      security: *byVolumeToken
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {uid: *integer, gid: *integer, mode: *integer}}
      responses: {"200": *volumeEntry, default: *error}
    delete: {summary: Remove it and all beneath it, security: *byVolumeToken, responses: *done}
  /volumecontent/{id}/dir:
    parameters: *volumePath
    get:
      summary: List a folder of a volume
      security: *byVolumeToken
      parameters: [{name: depth, in: query, schema: {type: integer, default: 1}}]
      responses:
        "200":
          description: Its entries, by name
          content: {application/json: {schema: {type: array, items: *volumeEntrySchema}}}
        default: *error
    post:
      summary: Make a folder; with force, also those above it, and it may exist
      security: *byVolumeToken
      parameters: &making
        - {name: uid, in: query, schema: *integer}
        - {name: gid, in: query, schema: *integer}
        - {name: mode, in: query, schema: *integer, description: In decimal}
        - {name: force, in: query, schema: *boolean}
      responses: {"201": *volumeEntry, default: *error}
  /volumecontent/{id}/file:
    parameters: *volumePath
    get:
      summary: Read a file of a volume
      security: *byVolumeToken
      responses:
        "200":
          description: Its bytes
          content: &octets {application/octet-stream: {schema: {type: string, format: binary}}}
        default: *error
    put:
      summary: Write a file; with force, in place of one that exists
      security: *byVolumeToken
      parameters: *making
      requestBody: {content: *octets}
      responses: {"201": *volumeEntry, default: *error}
  /sandboxes/{id}/network:
    parameters: *id
    put:
      summary: Replace its groups and its own egress rules
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                {allowOut: *allow, denyOut: *deny, rules: *rules, allow_internet_access: *boolean}
      responses: *done
  /approvals:
    get:
      summary: List the requests that wait for approval
      responses:
        "200":
          description: Those that the client may answer, and those of its own sandboxes
          content:
            application/json:
              schema:
                type: array
                items: &approval
                  type: object
                  properties:
                    id: {type: string}
                    sandbox: {type: string}
                    client: {type: string}
                    created: *time
                    protocol: {type: string}
                    host: {type: string}
                    port: *integer
                    method: &unless-tunnel {type: string, nullable: true, description: Null for a tunnel}
                    path: *unless-tunnel
                    query: {type: string, nullable: true}
                    rule: {type: string}
                    refs: {type: array, items: {type: object}, description: Of a git push}
        default: *error
  /approvals/{id}/approve:
    parameters: &approval-id [{name: id, in: path, required: true, schema: {type: string}}]
    post:
      summary: Let a waiting request go
      responses: &answered
        "200": {description: The request, content: {application/json: {schema: *approval}}}
        default: *error
  /approvals/{id}/deny:
    parameters: *approval-id
    post: {summary: Refuse a waiting request, responses: *answered}
  /sandboxes/{id}/groups:
    parameters: *id
    get:
      summary: Show its groups
      responses: &in-force {"200": {$ref: "#/components/responses/Groups"}, default: *error}
    put: {summary: Replace its groups, requestBody: {content: *groups}, responses: *in-force}

  /sandboxes/{id}/snapshots:
    parameters: *id
    post:
      summary: Take a snapshot that outlives it
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {name: *string, memory: *memory}}}
      responses: &taken {"201": {$ref: "#/components/responses/Snapshot"}, default: *error}
  /sandboxes/{id}/checkpoints:
    parameters: *id
    post: {summary: Take a snapshot that goes when it does, responses: *taken}
  /sandboxes/{id}/rollback:
    parameters: *id
    post:
      summary: Return it to a snapshot, by default the latest
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {snapshotID: *string, memory: *warm}}
      responses: {"200": *sandbox, default: *error}
  /sandboxes/{id}/history:
    parameters: *id
    get:
      summary: List its steps, oldest first
      responses:
        "200":
          description: The steps
          content:
            application/json: {schema: {type: array, items: &step {$ref: "#/components/schemas/Step"}}}
        default: *error
  /sandboxes/{id}/diff:
    parameters: *id
    get:
      summary: List the files that differ between two snapshots
      parameters: &comparing
        - {name: from, in: query, schema: *string, description: A snapshot; by default its start}
        - {name: to, in: query, schema: *string, description: A snapshot; by default the present}
        - {name: path, in: query, schema: *string, description: Only this file or folder}
        - &unflushed {name: force, in: query, schema: {type: boolean}, description: Read even a disk that its guest did not flush}
      responses:
        "200":
          description: The files, each folder before what is in it
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    path: *string
                    change: {type: string, enum: [added, changed, removed]}
                    type: {type: string, enum: [file, directory, symlink, special]}
                    aspects:
                      type: array
                      items: {type: string, enum: [type, contents, mode, owner, attributes]}
                    mode: {type: string, description: In octal}
                    owner: {type: string, description: "uid:gid"}
                    old_mode: {type: string, description: Only if it was changed}
                    old_owner: {type: string, description: Only if it was changed}
                    path_hex: {type: string, description: The bytes of a path that is not UTF-8}
        default: *error
  /sandboxes/{id}/patch:
    parameters: *id
    get:
      summary: The same as a patch for git apply, relative to path
      parameters: *comparing
      responses: {"200": {description: The patch, content: *octets}, default: *error}
  /sandboxes/{id}/file:
    parameters: *id
    get:
      summary: Read a file as a snapshot has it
      parameters:
        - {name: at, in: query, required: true, schema: *string, description: The snapshot}
        - {name: path, in: query, required: true, schema: *string}
        - *unflushed
      responses: {"200": {description: Its bytes, content: *octets}, default: *error}
  /sandboxes/{id}/undo:
    parameters: *id
    post:
      summary: Return it to just before a step, by default the last
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {step: {type: integer, minimum: 1}, memory: *warm}}
      responses:
        "200":
          description: The sandbox, and the step
          content:
            application/json:
              schema:
                allOf:
                  - $ref: "#/components/schemas/Sandbox"
                  - {type: object, properties: {undone: *step}}
        default: *error
  /sandboxes/{id}/branches:
    parameters: *id
    get:
      summary: List the forks of it that have not ended
      responses:
        "200":
          description: The forks
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}
        default: *error
  /sandboxes/{id}/promote:
    parameters: *id
    post:
      summary: Give this fork's state to its source, end the fork, and show the source
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {memory: *warm}}}
      responses: {"200": *sandbox, default: *error}
  /sandboxes/{id}/fork:
    parameters: *id
    post:
      summary: Make copies of it, all or none
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                timeout: *timeout
                count: {type: integer, minimum: 1, default: 1}
                noWrites: *no-writes
      responses:
        "201":
          description: The copies
          content:
            application/json:
              schema:
                type: array
                items: {type: object, properties: {sandbox: {$ref: "#/components/schemas/Sandbox"}}}
        default: *error
  /snapshots:
    get:
      summary: List the snapshots that outlive their sandboxes
      parameters:
        - {name: sandboxID, in: query, schema: *string}
        - {name: name, in: query, schema: *string}
        - *order
        - *limit
        - *next
      responses:
        "200":
          description: The client's snapshots
          headers: *paged
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        default: *error

  /v3/templates:
    post:
      summary: Begin a build, and boot its builder
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: string, description: "NAME or NAME:TAG"}
                alias: {type: string, description: In place of name}
                tags: *strings
                cpuCount: *integer
                memoryMB: *integer
                minFreeDiskMb: {type: integer, description: Counts if it is over 8192}
                maxCpuCount: &unused {type: integer, description: The client's max holds instead}
                maxMemoryMB: *unused
      responses:
        "202":
          description: It waits for its files and its steps
          content:
            application/json:
              schema:
                type: object
                properties: {templateID: *string, buildID: *string, names: *strings, tags: *strings}
        default: *error
  /templates/{id}/files/{hash}:
    parameters: [{$ref: "#/components/parameters/id"}, {name: hash, in: path, required: true, schema: *string}]
    get:
      summary: Get a URL to PUT a COPY step's tar file to, good for an hour
      responses:
        "201":
          description: present is always false
          content:
            application/json:
              schema: {type: object, properties: {present: {type: boolean}, url: *string}}
        default: *error
  /v2/templates/{id}/builds/{build}:
    parameters: &build
      - $ref: "#/components/parameters/id"
      - {name: build, in: path, required: true, schema: {type: string, format: uuid}}
    post:
      summary: Start it
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                fromImage: *string
                fromTemplate: *string
                force: {type: boolean}
                startCmd: *string
                readyCmd: *string
                steps:
                  type: array
                  maxItems: 1000
                  items:
                    type: object
                    properties:
                      type: {type: string, enum: [RUN, COPY, ENV, WORKDIR, USER]}
                      args: *strings
                      filesHash: *string
                      force: {type: boolean}
      responses: {"202": {description: Started}, default: *error}
  /templates/{id}/builds/{build}/status:
    parameters: *build
    get:
      summary: Show how it goes, with its output
      parameters: [{name: logsOffset, in: query, schema: *integer}, *limit]
      responses:
        "200":
          description: The build
          content:
            application/json:
              schema:
                type: object
                properties:
                  templateID: *string
                  buildID: *string
                  status: &status {type: string, enum: [waiting, building, ready, error]}
                  reason: {type: object, properties: {message: *string, step: *string}}
                  logs: *strings
                  logEntries:
                    type: array
                    items:
                      type: object
                      properties: {timestamp: *time, level: *string, message: *string}
        default: *error
  /templates/{id}/builds:
    parameters: *id
    get:
      summary: List a template's builds
      parameters:
        - {name: statuses, in: query, schema: *string}
        - {name: tags, in: query, schema: *string}
        - *limit
        - *next
      responses:
        "200":
          description: The newest first
          headers: *paged
          content:
            application/json:
              schema:
                type: array
                items: &built
                  type: object
                  properties:
                    buildID: *string
                    status: *status
                    tags: *strings
                    createdAt: *time
                    finishedAt: *time
                    cpuCount: *integer
                    memoryMB: *integer
                    diskSizeMB: *integer
        default: *error
  /v2/templates:
    get:
      summary: List the client's built templates
      parameters: [*limit, *next]
      responses: &templates
        "200":
          description: The newest first
          headers: *paged
          content:
            application/json:
              schema:
                type: array
                items: &template
                  type: object
                  properties:
                    templateID: {type: string, description: Its name}
                    names: *strings
                    buildCount: *integer
                    buildStatus: *status
                    defaultBuild: *built
        default: *error
  /templates:
    get: {summary: "The same, all at once", responses: *templates}
  /v2/templates/{id}:
    parameters: *id
    get:
      summary: Show one
      responses:
        "200": {description: The template, content: {application/json: {schema: *template}}}
        default: *error
  /templates/aliases/{id}:
    parameters: *id
    get:
      summary: Say whether a template is there, or being built; 404 if not
      responses:
        "200":
          description: It is
          content: {application/json: {schema: {type: object, properties: {templateID: *string}}}}
        default: *error
  /templates/{id}/tags:
    parameters: *id
    get:
      summary: List its tags
      responses:
        "200":
          description: Each with the ready build that has it, or else the one that is to have it
          content:
            application/json:
              schema:
                type: array
                items: {type: object, properties: {tag: *string, buildID: *string, createdAt: *time}}
        default: *error
  /templates/tags:
    post:
      summary: Move tags to a ready build
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {target: *string, tags: *strings}}}
      responses: {"201": {description: With its buildID}, default: *error}
    delete:
      summary: Remove tags, given as {name, tags} in the body
      responses: *done
  /templates/{id}:
    parameters: *id
    delete: {summary: "Delete a built template, one build of it, or a snapshot", responses: *done}

  /health:
    get:
      summary: Whether the sandbox is running
      security: &guest [{token: []}]
      responses: *done
  /process.Process/Start:
    post:
      summary: Start a command, and follow it
      security: *guest
      parameters: &streaming
        - &user {$ref: "#/components/parameters/user"}
        - $ref: "#/components/parameters/timeout"
        - $ref: "#/components/parameters/keepalive"
      requestBody:
        content:
          application/connect+json:
            schema:
              type: object
              properties:
                process: {$ref: "#/components/schemas/Command"}
                pty: &terminal {$ref: "#/components/schemas/Terminal"}
                tag: *string
                stdin: {type: boolean, default: true}
      responses: &events {"200": {$ref: "#/components/responses/Process"}}
  /process.Process/Connect:
    post:
      summary: Follow a command
      security: *guest
      parameters: *streaming
      requestBody:
        content:
          application/connect+json:
            schema: &selected
              type: object
              properties: {process: &selector {$ref: "#/components/schemas/Selector"}}
      responses: *events
  /process.Process/List:
    post:
      summary: List the running commands
      security: *guest
      requestBody: {content: {application/json: {schema: *object}}}
      responses:
        "200":
          description: The commands
          content:
            application/json:
              schema:
                type: object
                properties:
                  processes:
                    type: array
                    items:
                      type: object
                      properties:
                        pid: *integer
                        tag: *string
                        config: {$ref: "#/components/schemas/Command"}
        default: *error
  /process.Process/SendInput:
    post:
      summary: Give a command input
      security: *guest
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {process: *selector, input: &input {$ref: "#/components/schemas/Input"}}
      responses: &empty {"200": {$ref: "#/components/responses/Empty"}, default: *error}
  /process.Process/StreamInput:
    post:
      summary: Give a command input, in frames after a start
      security: *guest
      requestBody:
        content:
          application/connect+json:
            schema:
              type: object
              properties:
                start: *selected
                data: {type: object, properties: {input: *input}}
                keepalive: *object
      responses:
        "200": {description: Done, content: {application/connect+json: {schema: *object}}}
  /process.Process/CloseStdin:
    post:
      summary: End a command's input
      security: *guest
      requestBody: {content: {application/json: {schema: *selected}}}
      responses: *empty
  /process.Process/SendSignal:
    post:
      summary: Signal a command. If that ends it, all that it started ends too.
      security: *guest
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                process: *selector
                signal: {type: string, enum: [SIGNAL_SIGKILL, SIGNAL_SIGTERM]}
      responses: *empty
  /process.Process/Update:
    post:
      summary: Resize a terminal
      security: *guest
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {process: *selector, pty: *terminal}}
      responses: *empty

  /files:
    parameters:
      - {name: path, in: query, schema: *string}
      - {name: username, in: query, schema: *string}
      - {name: signature_expiration, in: query, schema: *integer}
    get:
      summary: Read a file
      security: &signed [{token: []}, {signature: []}]
      responses:
        "200":
          description: Its bytes
          content: {application/octet-stream: {schema: &binary {type: string, format: binary}}}
        default: *error
    put:
      summary: Write one file
      security: *signed
      requestBody: {content: {"*/*": {schema: *binary}}}
      responses: {"200": {description: As for POST}, default: *error}
    post:
      summary: Write files, and make their folders
      description: >-
        Content-Encoding may be gzip. Each X-Metadata-KEY is kept with the file.
        A file whose upload fails stays as it was.
      security: *signed
      requestBody:
        content:
          application/octet-stream: {schema: *binary}
          multipart/form-data:
            schema: {type: object, properties: {file: {type: array, items: *binary}}}
      responses:
        "200":
          description: What was written
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties: {name: *string, path: *string, type: *string, metadata: *map}
        default: *error
  /filesystem.Filesystem/Stat:
    post:
      summary: Describe a path
      security: *guest
      parameters: [*user]
      requestBody: &path {$ref: "#/components/requestBodies/Path"}
      responses: &described {"200": {$ref: "#/components/responses/Entry"}, default: *error}
  /filesystem.Filesystem/MakeDir:
    post:
      summary: Make a folder, and its parents
      security: *guest
      parameters: [*user]
      requestBody: *path
      responses: *described
  /filesystem.Filesystem/Move:
    post:
      summary: Rename a path
      security: *guest
      parameters: [*user]
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {source: *string, destination: *string}}
      responses: *described
  /filesystem.Filesystem/Remove:
    post:
      summary: Remove a path, and all beneath it
      security: *guest
      parameters: [*user]
      requestBody: *path
      responses: *empty
  /filesystem.Filesystem/ListDir:
    post:
      summary: List a folder
      security: *guest
      parameters: [*user]
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {path: *string, depth: *integer}}}
      responses:
        "200":
          description: Its entries
          content:
            application/json:
              schema: {type: object, properties: {entries: {type: array, items: *entry}}}
        default: *error
  /filesystem.Filesystem/WatchDir:
    post:
      summary: Follow the changes in a folder
      security: *guest
      parameters: *streaming
      requestBody:
        content: {application/connect+json: {schema: &watch {$ref: "#/components/schemas/Watch"}}}
      responses:
        "200":
          description: A start, then changes and keepalives
          content:
            application/connect+json:
              schema:
                type: object
                properties:
                  start: *object
                  filesystem: &change {$ref: "#/components/schemas/Change"}
                  keepalive: *object
  /filesystem.Filesystem/CreateWatcher:
    post:
      summary: Have the guest keep the changes in a folder
      security: *guest
      parameters: [*user]
      requestBody: {content: {application/json: {schema: *watch}}}
      responses: {"200": {description: The watcher, content: *watcher}, default: *error}
  /filesystem.Filesystem/GetWatcherEvents:
    post:
      summary: Take a watcher's changes
      security: *guest
      requestBody: {$ref: "#/components/requestBodies/Watcher"}
      responses:
        "200":
          description: Those since the last call
          content:
            application/json:
              schema: {type: object, properties: {events: {type: array, items: *change}}}
        default: *error
  /filesystem.Filesystem/RemoveWatcher:
    post:
      summary: End a watcher
      security: *guest
      requestBody: {$ref: "#/components/requestBodies/Watcher"}
      responses: *empty

  /execute:
    post:
      summary: Run a cell. To hang up is to interrupt it.
      security: *guest
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [code]
              properties: {code: *string, context_id: *string, language: *string, env_vars: *map}
      responses:
        "200":
          description: One event a line
          content:
            application/json:
              schema:
                type: object
                properties:
                  type:
                    type: string
                    enum: [number_of_executions, stdout, stderr, result, error, keepalive,
                      end_of_execution]
        default: &text {$ref: "#/components/responses/Text"}
  /prometheus:
    get:
      summary: The node's metrics, for a client that is granted them
      description: The key may also be sent as a bearer token
      responses:
        "200": {description: Prometheus's text format, content: {text/plain: {schema: *string}}}
        default: *error

  /contexts:
    get:
      summary: List the kernels
      security: &kernels [{token: []}, {trafficToken: []}]
      responses:
        "200":
          description: The kernels
          content:
            application/json:
              schema: {type: array, items: &context {$ref: "#/components/schemas/Context"}}
        default: *text
    post:
      summary: Start a kernel
      security: *kernels
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {language: *string, cwd: *string}}}
      responses:
        "200": {description: The kernel, content: {application/json: {schema: *context}}}
        default: *text
  /contexts/{id}:
    parameters: *id
    delete:
      summary: End a kernel
      security: *kernels
      responses: &ended {"200": {description: Done}, default: *text}
  /contexts/{id}/restart:
    parameters: *id
    post: {summary: Start a kernel afresh, security: *kernels, responses: *ended}

  /spaced/session:
    post:
      summary: Trade a key, or a link's token in X-Session, for a session's token
      security: &either [{key: []}, {session: []}]
      responses: &native
        "200": {description: As spacectl --json prints it, content: {application/json: {}}}
        default: *error
    get:
      summary: Show the session, and its client's grants
      security: *either
      responses: *native
    delete:
      summary: End the session, or all of its client's
      security: *either
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                all: *boolean
      responses: *native
  /spaced/status:
    get:
      summary: Describe the daemon
      security: *either
      responses: *native
  /spaced/nodes:
    get:
      summary: List the cluster's nodes
      security: *either
      responses: *native
  /spaced/builds:
    get:
      summary: List builds
      security: *either
      responses: *native
  /spaced/builds/{id}:
    parameters: *id
    get:
      summary: Show the build NAME:TAG, with a page of its log
      security: *either
      parameters:
        - {name: after, in: query, schema: *integer, description: Lines to skip}
      responses: *native
  /spaced/audit:
    get:
      summary: The latest lines of the audit log that match, oldest first
      security: *either
      parameters:
        - {name: sandbox, in: query, schema: *string, description: An id or a name}
        - {name: event, in: query, schema: *string, description: Only this event}
        - {name: denied, in: query, schema: *boolean, description: Only the gateway's denials}
        - {name: search, in: query, schema: *string, description: Words that must all occur}
        - {name: after, in: query, schema: *integer, description: A seq}
        - {name: before, in: query, schema: *integer, description: A seq}
        - {name: limit, in: query, schema: *integer, description: Up to 1000}
      responses: *native
  /spaced/sandboxes:
    get:
      summary: The total that match, and a page of sandboxes, newest first
      security: *either
      parameters:
        - {name: search, in: query, schema: *string, description: Words that must all occur}
        - {name: state, in: query, schema: *string, description: Ended ones are listed only by this}
        - {name: source, in: query, schema: *string, description: Only branches of this id}
        - {name: offset, in: query, schema: *integer, description: Sandboxes to skip}
        - {name: limit, in: query, schema: *integer, description: Up to 1000}
      responses: *native
    post:
      summary: Create a sandbox, which has no end without ttl
      security: *either
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                template: *string
                name: *string
                labels: *map
                groups: *strings
                history: *boolean
                no_writes: *boolean
                ttl: *integer
      responses: *native
  /spaced/sandboxes/{id}:
    parameters: *id
    get:
      summary: Show a sandbox
      security: *either
      responses: *native
    delete:
      summary: Destroy it
      security: *either
      responses: *native
  /spaced/sandboxes/{id}/pause:
    parameters: *id
    post:
      summary: Stop its processors, or with disk save it
      security: *either
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                disk: *boolean
      responses: *native
  /spaced/sandboxes/{id}/resume:
    parameters: *id
    post:
      summary: Let it run
      security: *either
      responses: *native
  /spaced/sandboxes/{id}/restart:
    parameters: *id
    post:
      summary: Boot it afresh from its disk
      security: *either
      responses: *native
  /spaced/sandboxes/{id}/branch:
    parameters: *id
    post:
      summary: Copy it
      security: *either
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: *integer
                no_writes: *boolean
      responses: *native
  /spaced/sandboxes/{id}/url:
    parameters: *id
    post:
      summary: Make, show or revoke a port's token
      security: *either
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                port: *integer
                revoke: *boolean
      responses: *native
  /spaced/sandboxes/{id}/samples:
    parameters: *id
    get:
      summary: What it has used, oldest first
      security: *either
      parameters:
        - {name: last, in: query, schema: *integer, description: Only so many}
      responses: *native
  /spaced/sandboxes/{id}/suggest:
    parameters: *id
    get:
      summary: Suggested egress rules, as yaml
      security: *either
      responses: *native
