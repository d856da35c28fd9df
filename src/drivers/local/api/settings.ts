import * as z from 'zod';
import { projectPath } from '../../../sdk/index.ts';

export const settings = z.strictObject({
  directory: projectPath.default('.').describe("The folder that stands in for the project's in relative paths."),
});

export type Settings = z.output<typeof settings>;

export function locate({ directory }: Settings) {
  return { endpoint: directory === '.' ? 'local' : `local:${directory}`, remember: { directory } };
}
