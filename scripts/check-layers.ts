import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { violationsIn } from './layers.ts';

const root = join(import.meta.dirname, '..', 'src');
const files = readdirSync(root, { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
const violations = [...violationsIn(new Map(files.map((file) => [file, readFileSync(join(root, file), 'utf8')])))];

for (const violation of violations) console.error(violation);
if (violations.length > 0) {
  console.error('\nSee "Layers" in docs/architecture.md.');
  process.exitCode = 1;
}
