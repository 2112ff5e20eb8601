// Template.build as its users call it.  test_api_builds.py runs this, and names a folder of files.

import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { setTimeout as sleep } from 'node:timers/promises'

const { Sandbox, Template, waitForFile } = createRequire(`${process.cwd()}/`)('e2b')
const [fileContextPath, name] = process.argv.slice(2)
const sizes = { cpuCount: 1, memoryMB: 192 }
const small = () => Template({ fileContextPath }).fromImage('localhost/small')

async function inside(template, command) {
  const sandbox = await Sandbox.create(template)
  try {
    return (await sandbox.commands.run(command)).stdout.trim()
  } finally {
    await sandbox.kill()
  }
}

assert.equal(await Template.exists(name), false)
const lines = []
const template = small()
  .setEnvs({ A: 'b' })
  .setWorkdir('/srv')
  .copy('app', 'app')
  .runCmd('echo from $A')
  .setStartCmd('echo up >/tmp/started', waitForFile('/tmp/started'))
const onBuildLogs = (entry) => lines.push(entry.message)
const first = await Template.build(template, `${name}:v1`, { ...sizes, onBuildLogs })
assert.ok(lines.includes('from b') || lines.includes('CACHED'), lines.join('\n'))
assert.equal(await inside(`${name}:v1`, 'echo $(cat /tmp/started app/sub/two) $PWD'), 'up 2 /srv')

const second = await Template.buildInBackground(small().runCmd('exit 5'), name, sizes)
let status
do {
  await sleep(200)
  status = await Template.getBuildStatus(second)
} while (status.status === 'building')
assert.deepEqual([status.status, status.reason.step], ['error', '1'])
await assert.rejects(Template.build(small().runCmd('exit 6'), name, sizes), /exit status 6/)

assert.equal(await Template.exists(name), true)
assert.equal((await Template.assignTags(`${name}:v1`, ['default'])).buildId, first.buildId)
await Template.removeTags(name, 'v1')
const tags = (await Template.getTags(name)).map(({ tag, buildId }) => [tag, buildId])
assert.deepEqual(tags, [['default', first.buildId]])
assert.equal(await inside(name, 'echo $A'), 'b')
if ('listBuilds' in Template) {
  assert.equal((await Template.getInfo(name)).defaultBuild.buildId, first.buildId)
  assert.equal((await Template.listBuilds(name).nextItems()).length, 3)
  assert.ok((await Template.list().nextItems()).some(({ templateId }) => templateId === name))
  assert.equal(await Template.delete(name), true)
}
process.exit(0)
