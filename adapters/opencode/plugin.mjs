// An OpenCode plugin that `coldsnap connect` put here, and that `coldsnap disconnect` removes.
// It gives each Session its project's memory, and tells coldsnap when OpenCode is done with them.
import { execFile } from 'node:child_process'

const settings = {}

export const Coldsnap = async ({ client, directory }) => {
  const [program, ...args] = settings.hook
  const memories = new Map()
  const parents = new Map()

  function warn(message) {
    client.tui.showToast({ body: { message, variant: 'warning' } }).catch(() => {}) // There may be no screen.
  }

  async function ask(moment, id) {
    try {
      const output = await new Promise((resolve, reject) => {
        const options = { timeout: settings.timeout * 1000, maxBuffer: 2 ** 30, windowsHide: true }
        const child = execFile(program, args, options, (error, stdout) => (error ? reject(error) : resolve(stdout)))
        child.stdin?.on('error', () => {}) // The child's own failure says more.
        child.stdin?.end(JSON.stringify({ moment, session_id: id, cwd: directory }))
      })
      const { memory, notice } = JSON.parse(output)
      if (notice) warn(notice)
      return memory
    } catch (error) {
      warn(`coldsnap's hook failed: ${error.message.split('\n')[0]}`)
      return ''
    }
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
      if (!memories.has(id)) memories.set(id, parents.has(id) ? ask('subagent', parents.get(id)) : ask('start', id))
      const memory = await memories.get(id)
      // Into the last text, since some models' templates take only one system message.
      if (memory) system.push([...system.splice(-1), memory].join('\n\n'))
    },

    async dispose() {
      const ended = [...memories.keys()].filter((id) => !parents.has(id))
      memories.clear()
      await Promise.all(ended.map((id) => ask('end', id)))
    },
  }
}
