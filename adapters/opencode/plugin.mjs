// An OpenCode plugin that `coldsnap connect` put here, and that `coldsnap disconnect` removes.
// It gives each Session its project's memory, and tells coldsnap when OpenCode is done with them.
import { execFile } from 'node:child_process'

const settings = {}

export const Coldsnap = async ({ client, directory }) => {
  const [program, ...args] = settings.hook
  const memories = new Map()
  const parents = new Map()
  const recalls = new Map() // By Session, and then by a prompt's time: the records that it brought.

  function warn(message) {
    client.tui.showToast({ body: { message, variant: 'warning' } }).catch(() => {}) // There may be no screen.
  }

  async function ask(moment, id, prompt) {
    try {
      const output = await new Promise((resolve, reject) => {
        const options = { timeout: settings.timeout * 1000, maxBuffer: 2 ** 30, windowsHide: true }
        const child = execFile(program, args, options, (error, stdout) => (error ? reject(error) : resolve(stdout)))
        child.stdin?.on('error', () => {}) // The child's own failure says more.
        child.stdin?.end(JSON.stringify({ moment, session_id: id, cwd: directory, prompt }))
      })
      const { memory, notice } = JSON.parse(output)
      if (notice) warn(notice)
      return memory
    } catch (error) {
      warn(`coldsnap's hook failed: ${error.message.split('\n')[0]}`)
      return null
    }
  }

  function memoryOf(id) {
    if (!memories.has(id)) memories.set(id, parents.has(id) ? ask('subagent', parents.get(id)) : ask('start', id))
    return memories.get(id)
  }

  return {
    async config(config) {
      if (settings.mcp) config.mcp = { coldsnap: { type: 'local', command: settings.mcp }, ...config.mcp }
    },

    async event({ event: { type, properties } }) {
      if (type === 'session.created' || type === 'session.updated') {
        if (properties.info.parentID) parents.set(properties.info.id, properties.info.parentID)
      }
    },

    // As a part of the system prompt, the memory outlasts a compaction, and is never stored.
    async 'experimental.chat.system.transform'({ sessionID: id }, { system }) {
      if (!id || system[0]?.startsWith('You are a title generator')) return
      const memory = await memoryOf(id)
      // Into the last text, since some models' templates take only one system message.
      if (memory) system.push([...system.splice(-1), memory].join('\n\n'))
    },

    // These go beside their prompt, so that the provider's cache of all before it stays valid.
    // The messages are read anew for each request, and what is added here is never stored.
    async 'experimental.chat.messages.transform'(_, { messages }) {
      const prompts = messages.filter(({ info }) => info.role === 'user')
      const id = prompts[0]?.info.sessionID
      if (!id || parents.has(id) || (await memoryOf(id)) === null) return
      const recalled = recalls.get(id) ?? recalls.set(id, new Map()).get(id)
      const { info: latest, parts } = prompts.at(-1)
      const typed = parts.filter((part) => part.type === 'text' && !part.synthetic && !part.ignored)
      if (typed.length && !recalled.has(latest.time.created)) {
        recalled.set(latest.time.created, await ask('prompt', id, typed.map(({ text }) => text).join('\n')))
      }
      for (const [time, text] of recalled) {
        // If an undo or a compaction has removed that prompt, the next one takes them.
        const prompt = prompts.find(({ info }) => info.time.created >= time)
        if (text) prompt?.parts.push({ type: 'text', text, synthetic: true, sessionID: id, messageID: prompt.info.id })
      }
    },

    async dispose() {
      const ended = [...memories.keys()].filter((id) => !parents.has(id))
      memories.clear()
      recalls.clear()
      await Promise.all(ended.map((id) => ask('end', id)))
    },
  }
}
