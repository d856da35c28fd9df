/** Writes schemas/ and docs/reference/ from the drivers' schemas and the function library. */
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { GENERATED_FOLDERS, generatedFiles } from '../src/cli/explain/files.ts';
import { DRIVERS } from '../src/drivers/index.ts';

const root = join(import.meta.dirname, '..');
const files = generatedFiles(await Promise.all(DRIVERS.map(({ load }) => load())));

for (const folder of GENERATED_FOLDERS) {
  rmSync(join(root, folder), { recursive: true, force: true });
  mkdirSync(join(root, folder), { recursive: true });
}
for (const [path, text] of Object.entries(files)) writeFileSync(join(root, path), text);
