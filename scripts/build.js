// Plain JavaScript, since it also runs as "prepare", where nothing may be installed yet.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

// A global install from git prepares the package without its development dependencies.
if (!existsSync(join(root, 'node_modules', 'esbuild'))) {
  const flags = ['--global=false', '--prefix', '.', '--ignore-scripts', '--include=dev'];
  execFileSync('npm', ['install', ...flags], { cwd: root, stdio: ['ignore', 2, 2] });
}

const { build, transform } = await import('esbuild');
const outdir = join(root, 'dist');
const compact = { platform: 'node', target: 'node20', minifyWhitespace: true, logLevel: 'warning' };

async function bundle(entry, options) {
  const where = { absWorkingDir: root, entryPoints: [entry], outdir, write: false };
  return (await build({ ...compact, ...where, bundle: true, minifySyntax: true, ...options })).outputFiles;
}

// esbuild splits only ES modules, and Node 20 keeps compiled code only for scripts: see src/cli/start/chunks.ts.
async function asScript(module) {
  const { code } = await transform(module, { ...compact, format: 'cjs', supported: { 'dynamic-import': false } });
  return `(function(module,require){"use strict";${code}})`;
}

const files = new Map();
const external = ['better-sqlite3', 'ssh2'];
for (const { path, text } of await bundle('src/cli/main.ts', { format: 'esm', splitting: true, external }))
  files.set(basename(path), await asScript(text));
const [starter] = await bundle('src/cli/start/chunks.ts', { format: 'cjs' });
files.set('start.cjs', starter.text);

mkdirSync(outdir, { recursive: true });
for (const [name, text] of files) {
  // The program may be running.
  writeFileSync(join(outdir, `${name}.new`), text);
  renameSync(join(outdir, `${name}.new`), join(outdir, name));
}
for (const name of readdirSync(outdir)) if (!files.has(name)) rmSync(join(outdir, name), { recursive: true });
