// A DSH plugin that `coldsnap connect` put here, and that `coldsnap disconnect` removes.
// It gives each agent its project's memory, and tells coldsnap when a Session has ended.
import { execFile, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'

export const name = 'coldsnap'

export function apply(ctx, { hook: [program, ...args], mcp, timeout }) {
  const given = new Map()
  const compacted = new WeakSet()
  const warn = (text) => console.error(text.split('\n')[0])
  const isSubagent = (agent) => agent.session.header.origin === 'subagent'

  function send(child, moment, agent, cwd, prompt) {
    child.stdin?.on('error', () => {}) // The child's own failure says more.
    const { id, parentSession } = agent.session.header
    child.stdin?.end(JSON.stringify({ moment, session_id: isSubagent(agent) ? parentSession : id, cwd, prompt }))
  }

  async function memoryFor(moment, agent, cwd, prompt) {
    try {
      const output = await new Promise((resolve, reject) => {
        const options = { timeout: timeout * 1000, maxBuffer: Infinity, windowsHide: true }
        const done = (error, stdout) => (error ? reject(error) : resolve(stdout))
        send(execFile(program, args, options, done), isSubagent(agent) ? 'subagent' : moment, agent, cwd, prompt)
      })
      const { memory, notice } = JSON.parse(output)
      if (notice) warn(notice)
      return memory
    } catch (error) {
      warn(`coldsnap gave no memory: ${error.message}`)
      return ''
    }
  }

  // One server for each Session, since each has its own project. No turn waits for it.
  async function offerSearch(agent, cwd) {
    const [command, ...rest] = mcp
    const client = await ctx.get('loader').import('@deepseek-ai/dsh-mcp-client')
    // Its tools alone. If it added to the system prompt, DSH would send all of that once more.
    const scope = agent.ctx.isolate('systemPrompt').isolate('mcpResources')
    await scope.plugin(client, { transport: 'stdio', serverName: name, command, args: rest, cwd })
  }

  function end(agent) {
    const cwd = given.get(agent)?.cwd
    if (!given.delete(agent) || isSubagent(agent)) return
    const child = spawn(program, args, { detached: true, windowsHide: true, stdio: ['pipe', 'ignore', 'ignore'] })
    child.on('error', (error) => warn(`coldsnap will not learn from this Session: ${error.message}`))
    send(child, 'end', agent, cwd)
    child.unref()
  }

  // As a part of the system prompt, the memory outlasts a compaction.
  ctx.on('system-prompt/assemble', async (_assembly, { agent }, next) => {
    const assembly = await next()
    const cwd = agent && (ctx.get('workingDirectory')?.get(agent.session) ?? agent.session.header.cwd)
    if (!cwd) return assembly
    if (mcp && !given.has(agent) && !isSubagent(agent)) {
      offerSearch(agent, cwd).catch((error) => warn(`coldsnap offers no search: ${error.message}`))
    }
    const moment = compacted.delete(agent.session) ? 'compact' : 'start'
    if (moment === 'compact' || given.get(agent)?.cwd !== cwd) {
      given.set(agent, { cwd, memory: memoryFor(moment, agent, cwd) })
    }
    const section = { name, text: await given.get(agent).memory, interpolate: false }
    return { ...assembly, sections: [...assembly.sections, section] }
  })
  // The records that a prompt brings follow it as a message, which a compaction may drop.
  ctx.on('agent/pre-step', async ({ agent, messages }, next) => {
    const decision = await next()
    const blocks = messages.filter((each) => each.source?.kind === 'user').flatMap((each) => each.content)
    const prompt = blocks.map((block) => block.text ?? '').join('\n')
    if (decision.kind === 'reject' || !prompt || !given.has(agent) || isSubagent(agent)) return decision
    const text = await memoryFor('prompt', agent, given.get(agent).cwd, prompt)
    if (!text) return decision
    const message = { id: randomUUID(), role: 'user', content: [{ type: 'text', text }], source: { kind: name } }
    return { ...decision, messages: [...decision.messages, message] }
  })
  ctx.on('session/event', (session, { type, data }) => {
    if (type === 'compaction/end' && !data?.error) compacted.add(session)
  })
  ctx.on('agent/disposed', ({ agent }) => end(agent))
  ctx.effect(() => () => [...given.keys()].forEach(end))
}
