// A DSH plugin that `coldsnap connect` put here, and that `coldsnap disconnect` removes.
// It gives each agent its project's memory, and tells coldsnap when a Session has ended.
import { execFile, spawn } from 'node:child_process'

export const name = 'coldsnap'

export function apply(ctx, { hook: [program, ...args], mcp, timeout }) {
  const given = new Map()
  const warn = (text) => console.error(text.split('\n')[0])
  const isSubagent = (agent) => agent.session.header.origin === 'subagent'

  function send(child, moment, agent, cwd) {
    child.stdin?.on('error', () => {}) // The child's own failure says more.
    const { id, parentSession } = agent.session.header
    child.stdin?.end(JSON.stringify({ moment, session_id: isSubagent(agent) ? parentSession : id, cwd }))
  }

  async function memoryFor(agent, cwd) {
    try {
      const output = await new Promise((resolve, reject) => {
        const options = { timeout: timeout * 1000, maxBuffer: Infinity, windowsHide: true }
        const done = (error, stdout) => (error ? reject(error) : resolve(stdout))
        send(execFile(program, args, options, done), isSubagent(agent) ? 'subagent' : 'start', agent, cwd)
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
    if (given.get(agent)?.cwd !== cwd) given.set(agent, { cwd, memory: memoryFor(agent, cwd) })
    const section = { name, text: await given.get(agent).memory, interpolate: false }
    return { ...assembly, sections: [...assembly.sections, section] }
  })
  ctx.on('agent/disposed', ({ agent }) => end(agent))
  ctx.effect(() => () => [...given.keys()].forEach(end))
}
