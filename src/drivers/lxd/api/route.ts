import { joinPath, withQuery } from '../../../transport/url.ts';

/** Where something is in the API. Every part is escaped when the URL is made. */
export interface Route {
  readonly path: readonly string[];
  readonly project?: string;
  readonly target?: string;
  readonly query?: Readonly<Record<string, string>>;
}

export function below(route: Route, ...path: string[]): Route {
  return { ...route, path: [...route.path, ...path] };
}

/** For comparing routes, and for naming them in locks. */
export function pathOf({ path }: Route): string {
  return ['/1.0', ...path.map(encodeURIComponent)].join('/');
}

export function urlOf(origin: string, { path, project, target, query }: Route): URL {
  return withQuery(`${origin}/${joinPath(['1.0', ...path])}`, { project, target, ...query });
}

/** For the URLs that the server sends. */
export function routeOf(text: string): Route {
  const { pathname, searchParams } = new URL(text, 'http://lxd');
  return {
    path: pathname.split('/').slice(2).map(decodeURIComponent),
    project: searchParams.get('project') ?? undefined,
  };
}
