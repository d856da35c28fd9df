// Plain JavaScript, since it also runs as "prepare", where nothing may be installed yet.
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

// A global install from git prepares the package without its development dependencies.
if (!existsSync(join(root, 'node_modules', 'esbuild'))) {
  const flags = ['--global=false', '--prefix', '.', '--ignore-scripts', '--include=dev'];
  execFileSync('npm', ['install', ...flags], { cwd: root, stdio: ['ignore', 2, 2] });
}

const { build } = await import('esbuild');
const outdir = join(root, 'dist');

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints: ['src/cli/main.ts'],
  outdir,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  minifySyntax: true,
  minifyWhitespace: true,
  metafile: true,
  external: ['better-sqlite3', 'ssh2'],
  banner: {
    js: "import{createRequire as __requireFrom}from'node:module';const require=__requireFrom(import.meta.url);",
  },
  logLevel: 'warning',
});

const written = new Set(Object.keys(metafile.outputs).map((path) => join(root, path)));
for (const name of readdirSync(outdir))
  if (!written.has(join(outdir, name))) rmSync(join(outdir, name), { recursive: true });
