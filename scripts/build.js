// Plain JavaScript, since it also runs as "prepare", where nothing may be installed yet.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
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
  return build({ ...compact, ...where, bundle: true, minifySyntax: true, metafile: true, ...options });
}

// esbuild splits only ES modules, and Node 20 keeps compiled code only for scripts: see src/cli/start/chunks.ts.
async function asScript(module) {
  const { code } = await transform(module, { ...compact, format: 'cjs', supported: { 'dynamic-import': false } });
  return `(function(module,require){"use strict";${code}})`;
}

/** The licences of the bundled packages ask to travel with their code. */
function noticesFor(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notice = (folder) => {
    const read = (name) => readFileSync(join(root, folder, name), 'utf8');
    const { name, version, license } = JSON.parse(read('package.json'));
    const texts = readdirSync(join(root, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    return [`${name} ${version} (${license})`, ...texts.map(read)].join('\n\n');
  };
  return [...folders]
    .sort()
    .map(notice)
    .join(`\n${'='.repeat(80)}\n`);
}

const files = new Map();
const external = ['better-sqlite3', 'ssh2'];
const program = await bundle('src/cli/main.ts', { format: 'esm', splitting: true, external });
for (const { path, text } of program.outputFiles) files.set(basename(path), await asScript(text));
files.set('start.cjs', (await bundle('src/cli/start/chunks.ts', { format: 'cjs' })).outputFiles[0].text);
files.set('NOTICES.txt', noticesFor(Object.keys(program.metafile.inputs)));

mkdirSync(outdir, { recursive: true });
for (const [name, text] of files) {
  // The program may be running.
  writeFileSync(join(outdir, `${name}.new`), text);
  renameSync(join(outdir, `${name}.new`), join(outdir, name));
}
for (const name of readdirSync(outdir)) if (!files.has(name)) rmSync(join(outdir, name), { recursive: true });
