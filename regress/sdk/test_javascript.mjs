// E2B's JavaScript SDKs as their users call them.  test_api_sdks.py runs these
// in each release: a line of input names a case, and one of output gives its outcome.

import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { get } from 'node:http'
import { createRequire } from 'node:module'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

const require = createRequire(`${process.cwd()}/`)
const e2b = require('e2b')
const { Sandbox } = e2b
const Interpreter = require('@e2b/code-interpreter').Sandbox

class TooOld extends Error {}

function needs(owner, name) {
  if (!(name in owner)) throw new TooOld(`this release has no ${name}`)
}

async function until(probe) {
  for (const deadline = Date.now() + 120_000; !(await probe()); await sleep(100))
    assert.ok(Date.now() < deadline)
}

async function using(creating, use) {
  const sandbox = await creating
  try {
    await use(sandbox)
  } finally {
    await sandbox.kill()
  }
}

let common
const shared = () => (common ??= Sandbox.create({ timeoutMs: 3_600_000, envs: { OF_SANDBOX: 'one' } }))
const listed = async (query) => (await Sandbox.list({ query }).nextItems()).map((s) => s.sandboxId)
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000

const cases = {
  async test_create_show_and_kill() {
    const metadata = { task: 'a b&c=d%é' }
    const sandbox = await Sandbox.create({ timeoutMs: 600_000, metadata })
    const info = await sandbox.getInfo()
    assert.deepEqual([info.state, info.memoryMB, info.metadata], ['running', 256, metadata])
    assert.equal(info.endAt - info.startedAt, 600_000)
    assert.ok(await sandbox.isRunning())
    assert.deepEqual(await listed({ metadata, state: ['running', 'paused'] }), [sandbox.sandboxId])
    await sandbox.setTimeout(100_000)
    assert.ok((await secondsLeft(sandbox)) <= 100)
    const again = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 900_000 })
    assert.ok((await secondsLeft(again)) > 800)

    await shared()
    const pages = Sandbox.list({ limit: 1 })
    assert.notEqual((await pages.nextItems())[0].sandboxId, (await pages.nextItems())[0].sandboxId)
    assert.ok(!pages.hasNext)

    const endless = await sandbox.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
    assert.ok(await Sandbox.kill(sandbox.sandboxId))
    await assert.rejects(endless.wait(), { name: /SandboxNotRunningError|TimeoutError/ })
    assert.ok(!(await Sandbox.kill(sandbox.sandboxId)))
    assert.ok(!(await sandbox.isRunning()))
    await assert.rejects(sandbox.getInfo(), /not found/)
    await assert.rejects(sandbox.commands.run('true'), /was not found|not running/)
  },

  async test_refusals() {
    await assert.rejects(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), { name: 'AuthenticationError' })
    await assert.rejects(Sandbox.create('absent'), /not granted a template named absent/)
    await assert.rejects(Sandbox.create({ network: { maskRequestHost: 'x' } }), /not supported/)
  },

  async test_metrics() {
    const [sample] = await (await shared()).getMetrics()
    assert.ok(sample.cpuCount === 1 && 0 < sample.memUsed && sample.memUsed < sample.memTotal)
  },

  test_pause_and_resume: () =>
    using(Sandbox.create(), async (sandbox) => {
      const { pid } = await sandbox.commands.run('sleep 1000', { background: true, timeoutMs: 0 })
      assert.ok(await sandbox.pause())
      assert.ok(!(await sandbox.pause()))
      assert.deepEqual(await listed({ state: ['paused'] }), [sandbox.sandboxId])
      await sandbox.connect()
      assert.deepEqual((await sandbox.commands.list()).map((p) => p.pid), [pid])
    }),

  async test_snapshots() {
    let id
    await using(Sandbox.create(), async (sandbox) => {
      await sandbox.files.write('state', 'saved')
      id = (await sandbox.createSnapshot()).snapshotId
      await sandbox.files.write('state', 'later')
      assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [id])
    })
    await using(Sandbox.create(id), async (copy) => assert.equal(await copy.files.read('state'), 'saved'))
    assert.ok(await Sandbox.deleteSnapshot(id))
    assert.ok(!(await Sandbox.deleteSnapshot(id)))
  },

  async test_fork() {
    needs(Sandbox.prototype, 'fork')
    await using(Sandbox.create(), async (sandbox) => {
      await sandbox.files.write('state', 'common')
      await using((await sandbox.fork())[0], async (fork) => {
        await sandbox.files.write('state', 'later')
        assert.equal(await fork.files.read('state'), 'common')
      })
    })
  },

  async test_commands() {
    const { commands } = await shared()
    const done = await commands.run('echo $OF_SANDBOX $OWN $USER; echo é >&2', { envs: { OWN: 'two' } })
    assert.deepEqual([done.stdout, done.stderr, done.exitCode], ['one two user\n', 'é\n', 0])
    assert.equal((await commands.run('whoami; pwd', { user: 'root', cwd: '/tmp' })).stdout, 'root\n/tmp\n')
    assert.equal((await commands.run('seq 200000')).stdout.split('\n').length, 200001)
    await assert.rejects(commands.run('exit 3'), { exitCode: 3 })
    await assert.rejects(commands.run('sleep 1001', { timeoutMs: 1000 }), { name: 'TimeoutError' })
    await until(async () => (await commands.list()).length === 0)
  },

  async test_background_commands() {
    const { commands } = await shared()
    const cat = await commands.run('cat', { background: true, stdin: true })
    await cat.disconnect()
    const again = await commands.connect(cat.pid)
    await commands.sendStdin(cat.pid, 'hello')
    await commands.closeStdin(cat.pid)
    assert.equal((await again.wait()).stdout, 'hello')
    const sleeper = await commands.run('sleep 1000', { background: true })
    assert.ok(await sleeper.kill())
    await assert.rejects(sleeper.wait(), { exitCode: -1 })
    assert.ok(!(await commands.kill(sleeper.pid)))
  },

  async test_streamed_input() {
    const { commands } = await shared()
    needs(commands, 'streamInput')
    const data = randomBytes(1 << 20)
    const digest = await commands.run('md5sum', { background: true, stdin: true })
    const input = commands.streamInput(digest.pid)
    await input.send(data)
    await input.send(data)
    await input.close()
    await commands.closeStdin(digest.pid)
    const wanted = createHash('md5').update(data).update(data).digest('hex')
    assert.equal((await digest.wait()).stdout.slice(0, 32), wanted)
  },

  async test_terminal() {
    const { pty } = await shared()
    const screen = []
    const shell = await pty.create({ rows: 24, cols: 80, onData: (data) => screen.push(data) })
    await pty.resize(shell.pid, { rows: 31, cols: 99 })
    await pty.sendInput(shell.pid, Buffer.from('stty size; exit\n'))
    await shell.wait()
    assert.match(Buffer.concat(screen).toString(), /31 99\r\n/)
  },

  async test_read_and_write() {
    const sandbox = await shared()
    const { files } = sandbox
    const data = randomBytes(5 << 20)
    assert.equal((await files.write('new/é &.txt', 'text')).path, '/home/user/new/é &.txt')
    assert.equal(await files.read('new/é &.txt'), 'text')
    await files.write('/tmp/large', new Blob([data]))
    assert.ok(data.equals(await files.read('/tmp/large', { format: 'bytes' })))
    await files.write('/tmp/packed', 'x'.repeat(1 << 20), { gzip: true })
    assert.equal((await files.getInfo('/tmp/packed')).size, 1 << 20)
    await files.write([{ path: '/tmp/several/empty', data: '' }, { path: '/tmp/several/b', data: 'b' }])
    assert.deepEqual([await files.read('/tmp/several/empty'), await files.read('/tmp/several/b')], ['', 'b'])
    await assert.rejects(files.read('absent'), { name: /NotFound/ })
    assert.equal(await (await fetch(await sandbox.downloadUrl('/tmp/several/b'))).text(), 'b')
  },

  async test_folders() {
    const { files } = await shared()
    assert.ok((await files.makeDir('/tmp/tree/a/b')) && !(await files.makeDir('/tmp/tree/a/b')))
    assert.deepEqual((await files.list('/tmp/tree', { depth: 2 })).map((e) => e.name), ['a', 'b'])
    const moved = await files.rename('/tmp/tree/a', '/tmp/tree/x')
    assert.deepEqual([moved.type, moved.owner, moved.permissions], ['dir', 'user', 'drwxr-xr-x'])
    await files.remove('/tmp/tree')
    assert.ok(!(await files.exists('/tmp/tree')))
  },

  async test_watch() {
    const { files } = await shared()
    const events = []
    await files.makeDir('watched/deep')
    const watcher = await files.watchDir('watched', (e) => events.push(`${e.type} ${e.name}`), { recursive: true })
    await files.write('watched/deep/file', 'text')
    await until(() => events.includes('write deep/file'))
    assert.equal(events[0], 'create deep/file')
    await watcher.stop()
  },

  test_get_host: () =>
    using(Sandbox.create({ network: { allowPublicTraffic: false } }), async (sandbox) => {
      // Not every resolver knows the names beneath localhost.
      const status = (token) =>
        new Promise((resolve, reject) => {
          const headers = { Host: sandbox.getHost(8000), 'E2B-Traffic-Access-Token': token }
          get(`${process.env.E2B_API_URL}/page`, { headers }, (r) => resolve(r.resume().statusCode)).on('error', reject)
        })
      await sandbox.files.write('page', 'text')
      await (await sandbox.commands.run('python3 -m http.server 8000', { background: true, timeoutMs: 0 })).disconnect()
      await until(async () => (await status(sandbox.trafficAccessToken)) === 200)
      assert.equal(await status(''), 403)
    }),

  async egress_is_narrowed_and_opened() {
    const [api, other] = ['api.example.test', 'other.example.test']
    const rules = { [api]: [{ transform: { headers: { 'X-Key': 'caller-5f0c2a9e71d4b8' } } }] }
    const network = { allowOut: [api], denyOut: ['0.0.0.0/0'], rules }
    await using(Sandbox.create({ network }), async (sandbox) => {
      const fetched = (host) => sandbox.commands.run(`curl -sS https://${host}`)
      assert.match((await fetched(api)).stdout, /"x-key": "\*+"/)
      await assert.rejects(fetched(other), { exitCode: 6 })
      assert.deepEqual((await sandbox.getInfo()).network.allowOut, [api])
      await sandbox.updateNetwork({})
      await fetched(other)
    })
  },

  async storage_of_volumes() {
    needs(e2b, 'Volume')
    const { Volume } = e2b
    const volume = await Volume.create('of-node')
    try {
      assert.deepEqual((await Volume.list()).map((v) => v.name), ['of-node'])
      const made = await volume.makeDir('/a/b', { uid: 7, mode: 0o750, force: true })
      assert.deepEqual([made.path, made.type, made.uid, made.mode], ['/a/b', 'directory', 7, 0o750])
      const large = randomBytes(3 << 20)
      assert.equal((await volume.writeFile('/a/large', new Blob([large]))).size, large.length)
      assert.ok(large.equals(await volume.readFile('/a/large', { format: 'bytes' })))
      await volume.writeFile('/note', 'one')
      await assert.rejects(volume.writeFile('/note', 'two'), /409/)
      await volume.writeFile('/note', 'outside', { force: true })
      assert.equal((await volume.updateMetadata('/note', { gid: 5 })).gid, 5)
      assert.ok((await volume.getInfo('/note')).mtime > Date.now() - 60_000)
      assert.deepEqual((await volume.list('/a')).map((e) => e.name), ['b', 'large'])
      await volume.remove('/a')
      assert.equal(await volume.exists('/a'), false)
      await using(Sandbox.create({ volumeMounts: { '/data': volume } }), async (sandbox) => {
        const ran = await sandbox.commands.run('cat /data/note; echo -n inside >/data/note')
        assert.equal(ran.stdout, 'outside')
      })
      assert.equal(await (await Volume.connect(volume.volumeId)).readFile('/note'), 'inside')
    } finally {
      assert.ok(await Volume.destroy(volume.volumeId))
    }
    assert.equal(await Volume.destroy(volume.volumeId), false)
  },

  async storage_metrics_and_a_pause_without_memory() {
    await using(Sandbox.create(), async (sandbox) => {
      await sandbox.commands.run('echo kept >~/file; touch /dev/shm/memory')
      await until(async () => (await sandbox.getMetrics()).length > 1)
      const { snapshotId } = await sandbox.createSnapshot({ mode: 'filesystem' })
      await using(Sandbox.create(snapshotId), async (copy) =>
        assert.equal((await copy.commands.run('cat ~/file; ls /dev/shm')).stdout, 'kept\n'),
      )
      assert.ok(await Sandbox.deleteSnapshot(snapshotId))
      assert.ok(await sandbox.pause({ mode: 'filesystem' }))
      assert.ok((await sandbox.getMetrics()).length > 1)
      await sandbox.connect()
      assert.equal((await sandbox.commands.run('cat ~/file; ls /dev/shm')).stdout, 'kept\n')
    })
  },

  interpreter_keeps_state_interrupts_and_draws: () =>
    using(Interpreter.create(), async (sandbox) => {
      await sandbox.runCode('x = 41')
      assert.equal((await sandbox.runCode('x + 1')).text, '42')
      const endless = sandbox.runCode('import time; x = 7; time.sleep(10000)', { timeoutMs: 3000 })
      await assert.rejects(endless, { name: 'TimeoutError' })
      assert.equal((await sandbox.runCode('x')).text, '7')
      const code = 'import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()'
      const [chart] = (await sandbox.runCode(code, { timeoutMs: 300_000 })).results
      assert.equal(Buffer.from(chart.png, 'base64').toString('latin1', 1, 4), 'PNG')
      assert.deepEqual([chart.chart.type, chart.chart.elements[0].points[2]], ['line', [2, 9]])
      assert.deepEqual((await sandbox.runCode('[1, float("nan")]')).results[0].json, [1, null])
      const frame = await sandbox.runCode('import pandas; pandas.DataFrame({"a": [1]})')
      assert.deepEqual(frame.results[0].data, { a: [1] })
      const options = { language: 'javascript', envs: { A: 'b' }, timeoutMs: 300_000 }
      assert.equal((await sandbox.runCode('process.env.A', options)).text, 'b')
    }),
}

for await (const name of createInterface({ input: process.stdin })) {
  const outcome = await cases[name]().then(
    () => ['passed', ''],
    (error) => (error instanceof TooOld ? ['skipped', error.message] : ['failed', error.stack]),
  )
  console.log(JSON.stringify(outcome))
}
process.exit(0)
