import { newProject } from '../../support/lab.ts';

export const ref = (expression) => `\${{ ${expression} }}`;
export const file = (name, content = name, more = {}) => ({
  kind: 'local.file',
  path: `${name}.txt`,
  content,
  ...more,
});
export const project = (manifest, env = {}) => newProject(env).write(manifest);

/** What a command that must fail says. */
export async function refusal(subject, ...args) {
  const { status, stderr } = await subject.run(...args);
  return status === 1 ? stderr : `exited with ${status}`;
}
